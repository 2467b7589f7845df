"""The store's errors."""


class StoreError(Exception):
    """A failure of the store. The text is one line, with the cause and the remedy.

    It never holds a password or a row's values.
    """


class Superseded(StoreError):
    """A commit was refused because a later term has begun. Its own term may write no more."""
