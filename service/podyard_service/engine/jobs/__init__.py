"""Jobs, gangs, reservations, and the rules and accounts of Queue objects."""
