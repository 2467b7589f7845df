"""Add the leader's lease and the tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    leader = op.create_table(
        "podyard_leader",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("term", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_podyard_leader"),
        sa.CheckConstraint("id = 1", name="ck_podyard_leader_one_row"),
    )
    op.bulk_insert(leader, [{"id": 1, "term": "", "address": "", "expires_at": 0}])
    op.create_table(
        "tokens",
        sa.Column("name", KEY),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
    )
