"""The scheduling rules, one to a file, under kube-scheduler's names."""
