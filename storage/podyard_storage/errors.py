"""How the store fails."""


class StoreError(Exception):
    """One line with the cause and the remedy. It never holds a password or a row's values."""


class Superseded(StoreError):
    """A later term has begun, so this one may write no more."""
