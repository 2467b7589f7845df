"""The tokens. Any server may write them: they are no part of the history that a term fences."""

from sqlalchemy import delete, select

from podyard_storage.database import Database
from podyard_storage.records import TokenRow
from podyard_storage.schema import tokens

_ALL = select(tokens).order_by(tokens.c.name)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[TokenRow]:
        """By name."""
        with self._database.reading() as connection:
            return [TokenRow._make(row) for row in self._database.fetch(connection, _ALL, {})]

    def add(self, row: TokenRow, replace: bool = False) -> TokenRow:
        """The row that has the name afterwards, which is another one if the name was taken."""
        with self._database.writing() as connection:
            updating = TokenRow._fields[1:] if replace else ("name",)
            self._database.insert(connection, tokens, [row], updating)
            stored = connection.execute(select(tokens).where(tokens.c.name == row.name)).one()
        return TokenRow._make(stored)

    def remove(self, name: str) -> bool:
        with self._database.writing() as connection:
            return bool(connection.execute(delete(tokens).where(tokens.c.name == name)).rowcount)
