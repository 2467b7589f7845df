"""Jobs: their pods, their status, and the room that is reserved for those that wait."""
