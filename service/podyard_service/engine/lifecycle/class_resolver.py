"""The part of admission that depends on the profiles and on stored objects."""

from collections.abc import Mapping, Sequence

from podyard_service.engine.errors import Invalid
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.priorities import Priority, resolve_priority
from podyard_service.engine.model.shape import Family, SchedulingClass
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.model.template import ParsedSpec, Template
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_rules import admit_to_queue, check_priority


class ClassResolver:
    """Works out a pod's scheduling class from its PriorityClass and its Queue.

    Those can change between any two steps, so `podyard_service.admission` cannot do it beforehand.
    Every method changes nothing, and raises Invalid.
    """

    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile]) -> None:
        self._cluster = cluster
        self._profiles = profiles

    def resolve(self, parsed: ParsedSpec) -> SchedulingClass:
        """The class of a new pod."""
        self.profile_of(parsed.family)
        time_limit = admit_to_queue(parsed, self._cluster.queue_tree)
        priority = resolve_priority(parsed, self._cluster.objects)
        return parsed.scheduling_class(priority.value, priority.preempts, time_limit)

    def resolve_all(self, submissions: Sequence[Submission]) -> list[SchedulingClass]:
        """The class of each pod of a batch."""
        known: dict[ParsedSpec, SchedulingClass] = {}
        classes = []
        for index, submission in enumerate(submissions):
            parsed = submission.template.parsed
            found = known.get(parsed)
            if found is None:
                try:
                    found = known[parsed] = self.resolve(parsed)
                except Invalid as error:
                    raise error.within(f"pods[{index}]") from None
            classes.append(found)
        return classes

    def resolve_task(self, template: Template, in_gang: bool) -> SchedulingClass:
        """The class of a new job's tasks, without the job."""
        scheduling_class = self.resolve(template.parsed)
        extenders = self.profile_of(template.parsed.family).extenders
        if in_gang and any(each.concerns(template.resources.requests) for each in extenders):
            raise Invalid("spec", "an extender has a say on it, so it cannot be in a gang")
        return scheduling_class

    def resolve_new_priority(self, parsed: ParsedSpec) -> Priority:
        """The priority of a pod or a job that is admitted already, and is being given another."""
        check_priority(parsed, self._cluster.queue_tree)
        return resolve_priority(parsed, self._cluster.objects)

    def resolve_update(
        self, parsed: ParsedSpec, current: SchedulingClass, new_priority: bool
    ) -> SchedulingClass:
        """The class of a waiting pod that is updated. Its time limit stays as it was admitted."""
        # The queue's rules may have changed since, so only what an update can change is checked.
        tolerations_only = parsed._replace(priority=None, priority_class="", time_limit=0, grace=0)
        admit_to_queue(tolerations_only, self._cluster.queue_tree)
        if not new_priority:
            return current
        priority = self.resolve_new_priority(parsed)
        return current._replace(priority=priority.value, preempts=priority.preempts)

    def profile_of(self, family: Family) -> Profile:
        """The profile that a pod names, which must exist."""
        if (name := family.profile) not in self._profiles:
            known = ", ".join(sorted(self._profiles))
            raise Invalid("spec.scheduler_name", f"no profile is named {name!r}; there are {known}")
        return self._profiles[name]
