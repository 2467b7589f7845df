"""The whole cluster, as columns and indexes that rules read."""
