"""Answers that change nothing: Explain, dry runs, outlooks and demand."""
