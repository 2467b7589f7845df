"""The engine: commands, the time and a seeded RNG go in, and changes come out.

It does no I/O and reads no clock. `core.Engine` is its front door. docs/architecture.md describes
the folders, each of which imports only those below it.
"""
