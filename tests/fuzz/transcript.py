"""A World that writes down every command that its engine gets, and what comes of it."""

from google.protobuf import text_format
from google.protobuf.message import Message

from podyard.v1 import pod_pb2
from podyard_service.engine.core import Engine
from podyard_service.engine.model.submissions import JobSubmission, Submission
from podyard_service.engine.model.template import Template
from tests.support.world import World

_UNRECORDED = ("schedule", "take_changes", "restore")
_COMMANDS = [name for name in vars(Engine) if name[0] != "_" and name not in _UNRECORDED]


class RecordingWorld(World):
    def __init__(self, **settings):
        self.transcript = []
        super().__init__(**settings)

    def new_engine(self):
        engine = super().new_engine()
        for name in _COMMANDS:
            setattr(engine, name, self._recorded(name, getattr(engine, name)))
        return engine

    def restart(self):
        self._write("restart")
        super().restart()

    def step(self, settle=True, tries=None):
        changes = super().step(settle, tries)
        self.write_down(changes)
        return changes

    def write_down(self, changes):
        for pod in changes.pods:
            node = pod.node or pod.nominated
            where = f" on {node.name}" if node else ""
            why = pod.status_reason.message
            self._write(f"    -> pod {pod} is {pod.state}{where}{why and ': '}{why}")
        for evict in changes.evicts:
            self._write(f"    -> Evict to {evict.node_name}: {evict.eviction.message}")
        for job in changes.jobs:
            state = "removed" if job.removed else f"{job.status.phase} {job.status.reason}"
            self._write(f"    -> job {job} is {state.strip()}")

    def _recorded(self, name, command):
        def call(*args, **options):
            shown = [_shown(each) for each in args if each is not self.now]
            shown += [f"{key}={_shown(value)}" for key, value in options.items()]
            self._write(f"{name}({', '.join(shown)})")
            return command(*args, **options)

        return call

    def _write(self, text):
        self.transcript.append(f"{self.now:>8g}  {text}")


def _shown(value):
    match value:
        case Submission():
            return f"{value.name} {_shown(value.template)}"
        case JobSubmission():
            return f"{value.name} {_shown(value.message)}"
        case Template():
            return _shown(pod_pb2.Pod.FromString(value.data))
        case Message():
            text = text_format.MessageToString(value, as_one_line=True)
            return f"{type(value).__name__} {{ {text} }}"
        case tuple() if hasattr(value, "_asdict"):
            fields = (f"{k}={_shown(v)}" for k, v in value._asdict().items() if v is not None)
            return " ".join(fields)
        case list() | tuple():
            return "[" + "".join(f"\n{'':14}{_shown(each)}" for each in value) + "]"
    return str(value)
