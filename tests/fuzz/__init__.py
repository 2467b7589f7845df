"""Random histories of commands, with invariants checked after each. `make fuzz` plays new ones."""
