"""How pods, nodes and other objects are created, changed and removed."""
