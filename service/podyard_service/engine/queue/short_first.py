"""The order ShortFirst, in which work goes by the time at which it is due."""

from podyard_service.engine.model.pod import Pod

_TIME_LIMITS = 10  # work is due once it has waited this many times its time limit,
_MOST_SECONDS = 36 * 3600  # or this long


def due_ms(pod: Pod) -> int:
    """When a pod's work is due, in milliseconds since 1970.

    Short work is due soon, and so passes long work that came a little earlier. But nothing new gets
    ahead of work that is due, and a due job gets the reservation, so long work does not starve.
    Since the time never changes, it can be a key in a heap, as a ratio of wait to limit could not.
    """
    job = pod.shape.job
    created, limits = pod.created_at, [pod.shape.scheduling_class.time_limit]
    if job:
        created = job.message.metadata.creation_timestamp.ToMicroseconds() / 1e6
        created, limits = max(created, job.earliest_start or 0), list(job.progress.time_limits)
    wait = min(_TIME_LIMITS * max(limits), _MOST_SECONDS) if all(limits) else _MOST_SECONDS
    return round((created + wait) * 1000)
