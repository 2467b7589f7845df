"""The engine on a virtual clock, for comparing profiles."""
