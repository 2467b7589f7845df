"""The list of Kubernetes' fields is what the generator makes of Kubernetes' OpenAPI."""

from podyard.manifests._schema import FIELDS_FILE
from tools.generate_kubernetes_fields import generate


def test_the_committed_list_matches_kubernetes_openapi():
    committed = FIELDS_FILE.read_text(encoding="utf-8")
    assert generate().splitlines() == committed.splitlines(), "run `make fields`"
