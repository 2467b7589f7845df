"""Volumes, claims and storage classes, apart from the rules that place by them."""
