"""Submits work to a `World` under the name of any owner."""

from podyard_service.admission.jobs import admit_jobs
from podyard_service.admission.pods import template_of
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.submissions import Submission


def submit_as(world, owner, *pods, settle=True):
    submissions = []
    for pod in map(copied, pods):
        name, pod.metadata.name = pod.metadata.name, ""
        submissions.append(Submission(template_of(pod, owner), name))
    world.engine.submit_pods(submissions, world.now)
    world.step(settle)


def start_as(world, owner, *jobs, settle=True):
    world.engine.submit_jobs(admit_jobs(jobs, owner), world.now)
    world.step(settle)
