"""Pods that stand in for ones that were never submitted."""

from podyard_service.engine.model.catalog import Catalog, StoredTemplate
from podyard_service.engine.model.pod import LAST_ARRIVAL, Pod
from podyard_service.engine.model.shape import SchedulingClass
from podyard_service.engine.model.template import Template


def placeholder_pod(
    catalog: Catalog, template: Template, scheduling_class: SchedulingClass, name: str = ""
) -> Pod:
    """A pod that has no record and waits in no sub-queue. It ranks last among its priority."""
    shape = catalog.shape(template.parsed.family, template.resources, scheduling_class)
    return Pod(
        arrival=LAST_ARRIVAL,
        uid="",
        name=name,
        template=StoredTemplate(0, template, shape),
        shape=shape,
        created_at=0.0,
    )
