"""Create the first schema."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    state = op.create_table(
        "podyard_state",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("database_id", sa.Text, nullable=False),
        sa.Column("term", sa.Text),
        sa.Column("revision", INT64, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_podyard_state"),
        sa.CheckConstraint("id = 1", name="ck_podyard_state_one_row"),
    )
    op.bulk_insert(state, [{"id": 1, "database_id": secrets.token_hex(8), "revision": 0}])
    op.create_table(
        "terms",
        sa.Column("number", INT64, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("start", INT64, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_terms"),
    )
    op.create_table(
        "templates",
        sa.Column("id", INT64, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_templates"),
    )
    op.create_table(
        "pods",
        sa.Column("arrival", INT64, autoincrement=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("namespace", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("template_id", INT64, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("queue", sa.Text),
        sa.Column("tries", INT64, nullable=False),
        sa.Column("backoff_until", sa.Double),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("rejected_by", sa.Text, nullable=False),
        sa.Column("node_name", KEY),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.LargeBinary, nullable=False),
        sa.Column("revision", INT64, nullable=False),
        sa.PrimaryKeyConstraint("arrival", name="pk_pods"),
        sa.UniqueConstraint("namespace", "name", name="uq_pods_namespace_name"),
        sa.CheckConstraint(
            "queue = 'active' OR queue = 'backoff' OR queue = 'unschedulable'",
            name="ck_pods_known_queue",
        ),
        sa.CheckConstraint("queue IS NULL OR node_name IS NULL", name="ck_pods_queued_has_no_node"),
    )
    op.create_table(
        "nodes",
        sa.Column("name", KEY),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("patch", sa.LargeBinary, nullable=False),
        sa.Column("revision", INT64, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_nodes"),
    )
    op.create_table(
        "events",
        sa.Column("first_revision", INT64, nullable=False),
        sa.Column("last_revision", INT64, autoincrement=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("last_revision", name="pk_events"),
        sa.CheckConstraint("first_revision <= last_revision", name="ck_events_ordered"),
    )
    op.create_table(
        "receipts",
        sa.Column("key", KEY),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("response", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_receipts"),
    )
    op.create_index("ix_receipts_created_at", "receipts", ["created_at"])

    columns = "namespace, name, priority, arrival, uid, created_at, tries"
    op.execute(
        f"CREATE VIEW active_q AS SELECT {columns} "
        "FROM pods WHERE queue = 'active' ORDER BY priority DESC, arrival"
    )
    op.execute(
        f"CREATE VIEW backoff_q AS SELECT {columns}, backoff_until, reason, message "
        "FROM pods WHERE queue = 'backoff' ORDER BY backoff_until, priority DESC, arrival"
    )
    op.execute(
        f"CREATE VIEW unschedulable_q AS SELECT {columns}, rejected_by, reason, message "
        "FROM pods WHERE queue = 'unschedulable' ORDER BY priority DESC, arrival"
    )
