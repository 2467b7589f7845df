"""The loop that owns the engine: it commits each step, then publishes it."""
