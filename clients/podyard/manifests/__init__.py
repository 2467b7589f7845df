"""Kubernetes manifests to Podyard's messages, and back.

`read` and `parse` take YAML or JSON as people write it, `from_dict` takes one object that is
already loaded, and `to_dict` gives the object that `podyard get -o json` prints.

A Kubernetes field that Podyard lacks is never dropped in silence if it could matter. One that
constrains placement is an error, as is a misspelling; any other is named in a warning.
"""

from podyard._internal.documents.errors import ManifestError
from podyard.manifests._export import to_dict
from podyard.manifests._reader import from_dict, parse, read

__all__ = ["ManifestError", "from_dict", "parse", "read", "to_dict"]
