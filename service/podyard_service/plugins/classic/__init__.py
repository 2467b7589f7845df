"""kube-scheduler 1.14's predicates and priorities, where they differ from today's plugins."""
