"""activeQ, backoffQ and unschedulableQ, and whose turn it is."""
