"""Add the ends of failed attempts' output."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "outputs",
        sa.Column("pod", INT64, autoincrement=False),
        sa.Column("attempt", sa.Integer, autoincrement=False),
        sa.Column("start", INT64, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("pod", "attempt", name="pk_outputs"),
    )
