"""Add objects, nominations, and the sources of a node's description."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "objects",
        sa.Column("key", KEY),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("revision", INT64, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_objects"),
    )
    op.add_column("pods", sa.Column("nominated_node", KEY))
    op.add_column("nodes", sa.Column("registered", sa.LargeBinary))
    op.add_column("nodes", sa.Column("reported", sa.LargeBinary))
    op.execute("UPDATE nodes SET registered = data, reported = substr(data, 1, 0)")
    with op.batch_alter_table("nodes") as nodes:
        nodes.alter_column("registered", nullable=False)
        nodes.alter_column("reported", nullable=False)

    op.execute("DROP VIEW unschedulable_q")
    op.execute(
        "CREATE VIEW unschedulable_q AS SELECT namespace, name, priority, arrival, uid, "
        "created_at, tries, rejected_by, reason, message, nominated_node "
        "FROM pods WHERE queue = 'unschedulable' ORDER BY priority DESC, arrival"
    )
