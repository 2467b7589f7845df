"""What is wrong with a configuration."""


class ConfigError(ValueError):
    """One line, with the file, the field and the remedy."""
