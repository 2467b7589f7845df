"""The store's reads. Each is built once: building costs more than running."""

from functools import cache, reduce
from operator import add
from typing import Any

from sqlalchemy import Integer, LargeBinary, Select, bindparam, case, func, select

from podyard_storage.schema import (
    INT64,
    events,
    jobs,
    nodes,
    objects,
    outputs,
    pods,
    receipts,
    state,
    templates,
    terms,
)

_LIMIT = bindparam("limit", type_=INT64)

POSITION = select(state.c.term, state.c.revision)
TERMS = select(terms).order_by(terms.c.number)
NODES = select(nodes).where(nodes.c.name > bindparam("after")).order_by(nodes.c.name).limit(_LIMIT)
OUTPUT = select(outputs).where(
    outputs.c.pod == bindparam("pod"), outputs.c.attempt == bindparam("attempt")
)
RECEIPT = select(receipts).where(receipts.c.key == bindparam("key"))
RECEIPT_KEYS = (
    select(receipts.c.created_at, receipts.c.key)
    .where(receipts.c.created_at >= bindparam("since"))
    .order_by(receipts.c.created_at, receipts.c.key)
)
_LATER = events.c.last_revision > bindparam("after")
_UNTIL = bindparam("until", type_=INT64)
_NEXT = select(func.min(events.c.last_revision)).where(_LATER).correlate(None).scalar_subquery()
EVENTS = (
    select(events)
    .where(_LATER, events.c.last_revision <= case((_NEXT > _UNTIL, _NEXT), else_=_UNTIL))
    .order_by(events.c.last_revision)
    .limit(_LIMIT)
)
OLDEST_EVENTS = (
    select(events.c.last_revision, events.c.created_at)
    .order_by(events.c.last_revision)
    .limit(_LIMIT)
)
OBJECTS, JOBS = (
    select(table)
    .where(table.c.key > bindparam("after"), table.c.key < bindparam("before"))
    .order_by(table.c.key)
    .limit(_LIMIT)
    for table in (objects, jobs)
)
JOB = select(jobs).where(jobs.c.key == bindparam("key"))
_USES = (
    select(pods.c.node_name, pods.c.template_id, func.count().label("pods"))
    .where(pods.c.node_name >= bindparam("first"), pods.c.node_name <= bindparam("last"))
    .where(pods.c.phase.in_(("Pending", "Running")))
    .group_by(pods.c.node_name, pods.c.template_id)
    .subquery()
)
BOUND = select(_USES.c.node_name, templates.c.data, _USES.c.pods).join(
    templates, templates.c.id == _USES.c.template_id
)
TEMPLATES = (
    select(templates)
    .where(templates.c.id.in_(bindparam("ids", expanding=True)))
    .order_by(templates.c.id)
)


@cache
def sizes_of(query: Select[Any]) -> Select[Any]:
    """Build the query for the key and the bytes of each row of another, without reading them."""
    key, *others = query.selected_columns
    lengths = [func.length(each) for each in others if isinstance(each.type, LargeBinary)]
    return query.with_only_columns(key, reduce(add, lengths).label("size"))


@cache
def pods_matching(columns: tuple[str, ...]) -> Select[Any]:
    """Build the query for pods that match on `columns`, each with its template's size at the end.

    Each column takes a parameter of its name.
    """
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
