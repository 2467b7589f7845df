"""Work that has passed admission, as the engine's commands take it."""

from collections.abc import Sequence
from typing import NamedTuple

from podyard.v1 import job_pb2
from podyard_service.engine.model.template import Template


class Submission(NamedTuple):
    """A pod to create."""

    template: Template
    name: str
    generate: bool = False  # `name` is a prefix, to which the engine adds a random suffix


class JobSubmission(NamedTuple):
    """A job to create."""

    message: job_pb2.Job  # a copy of the request's, with defaults filled in
    templates: Sequence[Template]  # one for each group in `message.spec.tasks`


class JobUpdate(NamedTuple):
    """Changes to a job. None leaves that part as it is."""

    # Templates that differ from the job's only in their priority or priority class.
    templates: Sequence[Template] | None = None
    held: bool | None = None
    parallelism: int | None = None
    replicas: int | None = None
