"""Admission of jobs."""

from collections.abc import Sequence

from podyard._internal.enums import enum_names
from podyard.v1 import job_pb2, pod_pb2
from podyard_service.admission import checks
from podyard_service.admission.constraint_checks import each_of
from podyard_service.admission.pods import ParsedSpecs, template_of
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.failure_rules import RULE_CAUSES, RuleAction
from podyard_service.engine.model.identity import SUFFIX_LENGTH
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.submissions import JobSubmission
from podyard_service.engine.model.template import Template

MAX_TASKS = 1_000_000
MAX_MEMBERS = 10_000

_MAX_NAME_LENGTH = 200  # leaves room for a task's index and a suffix
_MAX_DEPENDENCIES = 10_000
_MAX_RETRIES = 1_000_000
_MAX_LOSSES = 10  # they are counted among the attempts that a pod's record keeps
_MAX_FAILURE_RULES = 20
_MAX_EXIT_CODES = 255
_MAX_PREFERRED_LEVELS = 4


def admit_jobs(jobs: Sequence[job_pb2.Job], owner: str, account: str = "") -> list[JobSubmission]:
    """Check a batch of jobs, and return a submission for each. The messages are not changed."""
    checks.batch("jobs", jobs)
    submissions = []
    named: set[tuple[str, str]] = set()
    parsed_specs: ParsedSpecs = {}
    for index, job in enumerate(map(copied, jobs)):
        try:
            submissions.append(_admit(job, owner, account, parsed_specs))
            name = job.metadata.name
            if name and (job.metadata.namespace, name) in named:
                raise Invalid("metadata.name", f"{name!r} is in the batch twice")
            named.add((job.metadata.namespace, name))
        except Invalid as error:
            raise error.within(f"jobs[{index}]") from None
    return submissions


def _admit(job: job_pb2.Job, owner: str, account: str, parsed_specs: ParsedSpecs) -> JobSubmission:
    """Check one job, and fill in its defaults and what only the server may set."""
    metadata = job.metadata
    spec = job.spec
    job.ClearField("status")
    checks.clear_server_fields(metadata)
    checks.object_size(job.ByteSize())
    metadata.owner = owner
    metadata.account = account
    metadata.namespace = checks.namespace("metadata.namespace", metadata.namespace)
    name = metadata.name
    if not name and metadata.generate_name:
        name = metadata.generate_name + "x" * SUFFIX_LENGTH
    checks.name("metadata.name", name)
    if len(name) > _MAX_NAME_LENGTH:
        raise Invalid("metadata.name", f"is longer than {_MAX_NAME_LENGTH} characters")
    checks.descriptive_metadata(metadata)
    if not spec.tasks:
        raise Invalid("spec.tasks", "is empty")
    templates = []
    for at, group in each_of("spec.tasks", spec.tasks, checks.MAX_TERMS):
        if not group.HasField("count"):
            group.count = 1
        checks.between(f"{at}.count", group.count, 0 if spec.keep_running else 1, MAX_TASKS)
        checks.identifier(f"{at}.name", group.name)
        try:
            templates.append(
                _template(group.template, metadata.namespace, owner, account, parsed_specs)
            )
        except Invalid as error:
            raise error.within(f"{at}.template") from None
    _check_run_policy(spec, sum(group.count for group in spec.tasks))
    _check_failure_policy(spec)
    checks.timestamp("spec.earliest_start_time", spec.earliest_start_time)
    for at, dependency in each_of("spec.after", spec.after, _MAX_DEPENDENCIES):
        checks.name(f"{at}.job", dependency.job)
        checks.one_of(
            f"{at}.condition", dependency.condition, ("", "Succeeded", "Failed", "Finished")
        )
    return JobSubmission(job, templates)


def _template(
    pod: pod_pb2.Pod, namespace: str, owner: str, account: str, parsed_specs: ParsedSpecs
) -> Template:
    """Check a task group's pod, and return its template. The message is left as admitted."""
    if pod.metadata.namespace not in ("", namespace):
        raise Invalid("metadata.namespace", "differs from the job's")
    pod.metadata.namespace = namespace
    pod.metadata.name = ""
    pod.metadata.generate_name = ""
    template = template_of(copied(pod), owner, parsed_specs, account)
    pod.ParseFromString(template.data)
    return template


def _check_run_policy(spec: job_pb2.JobSpec, size: int) -> None:
    """Check how a job of `size` tasks is to run: its parallelism, retries and gang."""
    checks.between("spec.parallelism", spec.parallelism, 0, 2**31 - 1)
    checks.between("spec.retries", spec.retries, 0, _MAX_RETRIES)
    checks.between("spec.retry_backoff_seconds", spec.retry_backoff_seconds, 0, 86400)
    gang = spec.HasField("gang")
    most = MAX_MEMBERS if gang else MAX_TASKS
    if size > most:
        raise Invalid("spec.tasks", f"has {size} tasks; the limit is {most}")
    if spec.parallelism and (gang or spec.keep_running):
        raise Invalid("spec.parallelism", "does not apply to gangs and replicas")
    if gang:
        if spec.keep_running:
            raise Invalid("spec.keep_running", "does not apply to gangs")
        checks.between("spec.gang.min_members", spec.gang.min_members, 0, size)
        _check_topology(spec.gang)


def _check_topology(gang: job_pb2.Gang) -> None:
    if gang.topology_key:
        checks.key("spec.gang.topology_key", gang.topology_key)
    field, preferred = "spec.gang.preferred_topology_keys", gang.preferred_topology_keys
    checks.at_most(field, preferred, _MAX_PREFERRED_LEVELS)
    for index, key in enumerate(preferred):
        checks.key(f"{field}[{index}]", key)
        if key == gang.topology_key:
            raise Invalid(f"{field}[{index}]", f"{key!r} is required already")
        if key in preferred[:index]:
            raise Invalid(f"{field}[{index}]", f"{key!r} is given twice")


def _check_failure_policy(spec: job_pb2.JobSpec) -> None:
    """Check a job's failure rules, its caps on losses and failures, and its deadline."""
    checks.between("spec.max_losses", spec.max_losses, 0, _MAX_LOSSES)
    checks.between("spec.max_failures", spec.max_failures, 0, MAX_TASKS)
    checks.between("spec.active_deadline_seconds", spec.active_deadline_seconds, 0, 2**31 - 1)
    for field in ("failure_rules", "max_losses", "max_failures"):
        if spec.keep_running and getattr(spec, field):
            raise Invalid(f"spec.{field}", "does not apply to replicas")
    for at, rule in each_of("spec.failure_rules", spec.failure_rules, _MAX_FAILURE_RULES):
        _check_failure_rule(at, rule)


def _check_failure_rule(at: str, rule: job_pb2.FailureRule) -> None:
    checks.one_of(f"{at}.action", rule.action, tuple(RuleAction))
    if sum(map(bool, (rule.exit_codes, rule.except_exit_codes, rule.causes))) != 1:
        raise Invalid(at, "needs exactly one of exit_codes, except_exit_codes and causes")
    checks.at_most(f"{at}.exit_codes", rule.exit_codes, _MAX_EXIT_CODES)
    checks.at_most(f"{at}.except_exit_codes", rule.except_exit_codes, _MAX_EXIT_CODES)
    if 0 in rule.exit_codes:
        raise Invalid(f"{at}.exit_codes", "holds 0, which is no failure")
    checks.at_most(f"{at}.causes", rule.causes, len(RULE_CAUSES))
    names = enum_names(pod_pb2.Cause.DESCRIPTOR)
    allowed = [names[cause] for cause in RULE_CAUSES]
    for index, cause in enumerate(rule.causes):
        checks.one_of(f"{at}.causes[{index}]", names.get(cause, str(cause)), allowed)
