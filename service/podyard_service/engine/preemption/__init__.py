"""Which pods must go: preemption, budgets, taints and drains."""
