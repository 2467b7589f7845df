"""The scheduling framework: what a plugin is, and how its filters and scores are evaluated."""
