"""Brings a database to the newest schema, or says why it must be left alone."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

import podyard_migrations
from podyard_storage import schema
from podyard_storage.errors import StoreError

_VERSION_TABLE = "alembic_version"


def migrate(connection: Connection, location: str) -> None:
    """Runs inside the caller's transaction, which must exclude other migrations."""
    inspector = inspect(connection)
    present = {name.lower() for name in inspector.get_table_names() + inspector.get_view_names()}
    version = None
    if {_VERSION_TABLE, schema.state.name} <= present:
        version = connection.scalar(text(f"SELECT version_num FROM {_VERSION_TABLE}"))
    if version is None and (
        clashes := present & {_VERSION_TABLE, *schema.metadata.tables, *schema.VIEWS}
    ):
        raise StoreError(
            f"database {location} belongs to another program (it already has "
            f"{', '.join(sorted(clashes))}); give Podyard a database of its own"
        )
    if version != podyard_migrations.HEAD:
        _upgrade(connection, location, version)


def _upgrade(connection: Connection, location: str, version: str | None) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    folder = Path(podyard_migrations.__file__).parent
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if version is not None and version not in known:
        raise StoreError(
            f"database {location} has schema {version!r}, newer than this Podyard knows "
            f"({podyard_migrations.HEAD}); upgrade Podyard"
        )
    command.upgrade(config, "head")
