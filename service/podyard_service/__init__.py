"""The scheduling service. Only the names exported here are public."""
