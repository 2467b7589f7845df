"""The store's reads. Each is built once: building costs more than running."""

from functools import cache
from typing import Any

from sqlalchemy import Integer, Select, bindparam, func, select

from podyard_storage.schema import INT64, events, nodes, pods, receipts, state, templates, terms

_LIMIT = bindparam("limit", type_=INT64)

POSITION = select(state.c.term, state.c.revision)
TERMS = select(terms).order_by(terms.c.number)
NODES = select(nodes).where(nodes.c.name > bindparam("after")).order_by(nodes.c.name).limit(_LIMIT)
RECEIPT = select(receipts).where(receipts.c.key == bindparam("key"))
RECEIPT_KEYS = (
    select(receipts.c.created_at, receipts.c.key)
    .where(receipts.c.created_at >= bindparam("since"))
    .order_by(receipts.c.created_at, receipts.c.key)
)
EVENTS = (
    select(events)
    .where(events.c.last_revision > bindparam("after"))
    .order_by(events.c.last_revision)
    .limit(_LIMIT)
)
TEMPLATES = (
    select(templates)
    .where(templates.c.id.in_(bindparam("ids", expanding=True)))
    .order_by(templates.c.id)
)


@cache
def pods_matching(columns: tuple[str, ...]) -> Select[Any]:
    """Pods, each followed by its template's size. Each column takes a parameter of its name."""
    size = select(func.length(templates.c.data, type_=Integer))
    query = select(pods, size.where(templates.c.id == pods.c.template_id).label("template_size"))
    for name in columns:
        if name in ("phase", "queue"):
            query = query.where(pods.c[name].in_(bindparam(name, expanding=True)))
        elif name == "namespace" and "name" not in columns:
            # The expression keeps the planner off the index of names, through which it would
            # read and sort the whole namespace for every page.
            query = query.where(pods.c.namespace + "" == bindparam(name))
        else:
            query = query.where(pods.c[name] == bindparam(name))
    return query.where(pods.c.arrival > bindparam("after")).order_by(pods.c.arrival).limit(_LIMIT)
