"""Add jobs and usage."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("jobs", "usages"):
        op.create_table(
            name,
            sa.Column("key", KEY),
            sa.Column("data", sa.LargeBinary, nullable=False),
            sa.Column("revision", INT64, nullable=False),
            sa.PrimaryKeyConstraint("key", name=f"pk_{name}"),
        )
    op.add_column("pods", sa.Column("job_name", KEY))
