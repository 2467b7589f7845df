"""The table of kinds matches the protos, and whatever goes by kind covers the table."""

import subprocess
import sys
from typing import get_args

import pytest

from podyard._internal.kinds import KINDS, OBJECT_KINDS, ApiObject, Manifest, unwrapped, wrapped
from podyard.v1.objects_pb2 import Object
from podyard_cli.kinds import ALIASES
from podyard_cli.showing.columns import kind_cells
from podyard_service.admission.objects import check_object
from podyard_service.engine.errors import Invalid

# For each kind, fields that only a check of that kind refuses, and the field that it names.
REFUSED = {
    "CSINode": ({"spec": {"drivers": [{"name": "d" * 64}]}}, "spec.drivers[0].name"),
    "Namespace": ({"metadata": {"name": "a.b"}}, "metadata.name"),
    "PersistentVolume": ({}, "spec.access_modes"),
    "PersistentVolumeClaim": ({}, "spec.access_modes"),
    "PodDisruptionBudget": ({}, "spec"),
    "PriorityClass": ({"preemption_policy": "Sometimes"}, "preemption_policy"),
    "Queue": ({"spec": {"parent": "?"}}, "spec.parent"),
    "ReplicaSet": ({}, "spec.selector"),
    "ReplicationController": ({"spec": {"selector": {"?": ""}}}, "spec.selector"),
    "Service": ({"spec": {"selector": {"?": ""}}}, "spec.selector"),
    "StatefulSet": ({}, "spec.selector"),
    "StorageClass": ({}, "provisioner"),
}


def test_the_table_has_every_kind_of_the_object_wrapper_with_its_field():
    in_proto = {field.message_type.name: field.name for field in Object.DESCRIPTOR.fields}
    assert {name: kind.field for name, kind in KINDS.items() if kind.field} == in_proto
    assert list(OBJECT_KINDS) == list(in_proto)
    assert KINDS.keys() - OBJECT_KINDS.keys() == {"Pod", "Job", "Node"}


def test_the_type_aliases_repeat_the_table():
    assert set(get_args(ApiObject)) == {kind.message for kind in OBJECT_KINDS.values()}
    assert set(get_args(Manifest)) == {kind.message for kind in KINDS.values()}


def test_no_word_means_two_kinds():
    for name, kind in KINDS.items():
        assert {ALIASES[word] for word in (name.lower(), kind.plural, kind.short)} == {name}


@pytest.mark.parametrize("name", OBJECT_KINDS)
def test_an_object_comes_out_of_its_wrapper_as_it_went_in(name):
    message = KINDS[name].message(metadata={"name": "a"})
    assert unwrapped(wrapped(message)) == message


@pytest.mark.parametrize("name", OBJECT_KINDS)
def test_every_kind_with_more_than_metadata_has_columns(name):
    message = KINDS[name].message()
    if list(message.DESCRIPTOR.fields_by_name) != ["metadata"]:
        assert kind_cells(message), "add a case to `kind_cells` in podyard_cli/showing/columns.py"


@pytest.mark.parametrize("name", OBJECT_KINDS)
def test_admission_has_a_check_for_every_kind(name):
    assert name in REFUSED, "add a case to admission's `check_object`, and an example here"
    fields, refused_field = REFUSED[name]
    with pytest.raises(Invalid) as caught:
        check_object(KINDS[name].message(**({"metadata": {"name": "a"}} | fields)))
    assert caught.value.field == refused_field


def test_the_table_loads_no_grpc_yaml_or_asyncio():
    code = "import sys, podyard._internal.kinds; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"asyncio", "grpc", "yaml"}.isdisjoint(loaded)
