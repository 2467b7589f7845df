"""What admission remembers stays bounded."""

import pytest

from podyard_service.admission.pods import PodAdmission
from podyard_service.engine.errors import Invalid
from tests.support.builders import pod


def test_refused_pods_do_not_pile_up():
    admission = PodAdmission()
    for index in range(100):
        message = pod("p", gpu=1)
        message.spec.gpu.share_milli = 500
        message.metadata.annotations["note"] = f"{index:0100000}"
        with pytest.raises(Invalid, match="excludes a request for whole GPUs"):
            list(admission.admit([message], "tester"))
    assert sum(len(data) for data, _ in admission._parsed_specs) <= 2**20
