"""The scheduling queue: activeQ, backoffQ and unschedulableQ, and which pod is tried next."""
