"""The scheduling cycle: deciding what becomes of each waiting pod, and applying the decision."""
