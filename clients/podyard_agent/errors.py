"""The error that ends an agent."""


class AgentError(Exception):
    """The agent cannot work. The text is one line, with the cause and the remedy."""
