"""The promises about batch work, checked by exhaustive search and none of the engine's logic."""
