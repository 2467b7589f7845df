"""The error that a faulty configuration raises."""


class ConfigError(ValueError):
    """A fault in a configuration. Its message is one line: the file, the field and the remedy."""
