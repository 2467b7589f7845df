"""Objects as tables, descriptions and data."""
