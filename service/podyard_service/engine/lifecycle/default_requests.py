"""Gives new pods and jobs the default requests of their queues."""

from collections.abc import Sequence

from podyard._internal.default_requests import add_default_requests
from podyard.v1 import pod_pb2
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.charges import GPU
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.resources import MAX_AMOUNT
from podyard_service.engine.model.submissions import JobSubmission, Submission
from podyard_service.engine.model.template import Template
from podyard_service.engine.state.queue_tree import QueueTree


class DefaultRequests:
    """Writes queues' default requests into templates, which are then stored like any other.

    Its methods change nothing that they are given, and raise Invalid.

    Invariants:
    - An instance serves one command or query. It works out each template once, and queues can
      change between commands.
    """

    def __init__(self, queue_tree: QueueTree) -> None:
        self._queue_tree = queue_tree
        self._known: dict[bytes, Template] = {}  # by the bytes of the template as submitted

    def for_pods(self, submissions: Sequence[Submission]) -> Sequence[Submission]:
        """The submissions, with the defaults in their templates."""
        if not self._queue_tree.has_default_requests:
            return submissions
        completed = []
        for index, submission in enumerate(submissions):
            try:
                template = self.for_template(submission.template)
            except Invalid as error:
                raise error.within(f"pods[{index}]") from None
            if template is submission.template:
                completed.append(submission)
            else:
                completed.append(submission._replace(template=template))
        return completed

    def for_jobs(self, submissions: Sequence[JobSubmission]) -> Sequence[JobSubmission]:
        """The submissions, with the defaults in their templates and in their messages."""
        if not self._queue_tree.has_default_requests:
            return submissions
        completed = []
        for index, submission in enumerate(submissions):
            try:
                completed.append(self._for_job(submission))
            except Invalid as error:
                raise error.within(f"jobs[{index}]") from None
        return completed

    def for_template(self, template: Template) -> Template:
        """The template with its queue's defaults. An unknown queue is left for others to refuse."""
        queue = self._queue_tree.by_name.get(template.parsed.queue_name)
        if queue is None or not queue.default_requests:
            return template
        if template.data not in self._known:
            self._known[template.data] = _with_defaults(template, queue.default_requests)
        return self._known[template.data]

    def _for_job(self, submission: JobSubmission) -> JobSubmission:
        message, templates = submission.message, []
        for index, stated in enumerate(submission.templates):
            try:
                template = self.for_template(stated)
            except Invalid as error:
                raise error.within(f"spec.tasks[{index}].template") from None
            if template.data != stated.data:
                if message is submission.message:
                    message = copied(message)
                message.spec.tasks[index].template.ParseFromString(template.data)
            templates.append(template)
        return submission._replace(message=message, templates=templates)


def _with_defaults(template: Template, defaults: dict[str, str]) -> Template:
    if template.parsed.family.gpu_share:  # a share is the pod's request for GPUs
        defaults = {name: quantity for name, quantity in defaults.items() if name != GPU}
    pod = pod_pb2.Pod.FromString(template.data)
    if not add_default_requests(pod, defaults):
        return template
    completed = Template.parse(pod.SerializeToString(deterministic=True))
    for resource, amount in completed.resources.requests.items():
        if amount > MAX_AMOUNT:
            message = f"requests more than 2^53 units of {resource} with its queue's defaults"
            raise Invalid("spec", message)
    return completed
