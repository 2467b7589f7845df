"""`python -m tests.chaos.planted BUG serve ...` runs a server with a bug for the checker."""

import sys
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import delete, select, update

from podyard_cli.main import main
from podyard_storage import schema
from podyard_storage.store import Store


def publish_before_commit():
    """A commit returns at once, and is written in the background."""
    commit, background = Store.commit, ThreadPoolExecutor(1)
    Store.commit = lambda store, changes: background.submit(commit, store, changes)


def no_fence():
    """A commit lands whatever the term and the revision, over any events that are in its way."""

    def advance(store, connection, commit):
        if connection.scalar(select(schema.state.c.term)) != commit.term:
            # The successor has used the same keys, and the clash would stand in for the fence.
            commit.new_pods.clear()
            commit.templates.clear()
        connection.execute(update(schema.state).values(revision=commit.revision))
        later = schema.events.c.last_revision > commit.base_revision
        connection.execute(delete(schema.events).where(later))

    assert Store._advance
    Store._advance = advance


BUGS = {bug.__name__: bug for bug in (publish_before_commit, no_fence)}

if __name__ == "__main__":
    BUGS[sys.argv.pop(1)]()
    main()
