"""A try: filters and scores for one pod, and what comes of it."""
