"""Past use as SQL rows. They share the table `usages` with the daily totals."""

import json

from podyard_service.engine.model.past_use import EndedUse, User
from podyard_storage.records import ObjectRow

PAST_PREFIX = "past/"  # where a daily total's key has its day


def past_use_key(user: User) -> str:
    return PAST_PREFIX + (user.queue if user.owner is None else f"{user.queue}/{user.owner}")


def past_use_row(user: User, ended: EndedUse, revision: int) -> ObjectRow:
    data = json.dumps({"at": ended.at, "amounts": ended.amounts})
    return ObjectRow(past_use_key(user), data.encode(), revision)


def read_past_use(row: ObjectRow) -> tuple[User, EndedUse]:
    queue, slash, owner = row.key.removeprefix(PAST_PREFIX).partition("/")
    data = json.loads(row.data)
    return User(queue, owner if slash else None), EndedUse(data["at"], data["amounts"])
