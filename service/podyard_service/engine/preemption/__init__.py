"""Preemption: which bound pods to evict so that a waiting pod fits, and disruption budgets."""
