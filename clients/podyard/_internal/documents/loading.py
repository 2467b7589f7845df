"""Bytes as documents, whatever the encoding, the line ends and the syntax."""

import codecs
import json
import re

from podyard._internal.documents.document import Document
from podyard._internal.documents.errors import ManifestError
from podyard._internal.documents.json_loader import load_json

# UTF-32's marks come first, since one of them starts with one of UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# With no mark, the zero bytes of the first character, which is ASCII, tell the encoding.
_ZEROS = {"x000": "utf-32-le", "000x": "utf-32-be", "x0x0": "utf-16-le", "0x0x": "utf-16-be"}


def load(data: bytes | str, source: str) -> list[Document]:
    """The documents in YAML or JSON data, which `source` names in errors. Raises ManifestError."""
    text = data if isinstance(data, str) else _decode(data, source)
    # Files joined by `cat` have a byte order mark each.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
    not_json = None
    if re.match(r"\s*[{\[]", text):
        try:
            return load_json(text, source)
        except json.JSONDecodeError as error:
            not_json = error

    # YAML takes long to import, and dicts and JSON do without it.
    from podyard._internal.documents.yaml_loader import load_yaml

    try:
        return list(load_yaml(text, source))
    except UnicodeEncodeError:
        raise ManifestError("is not valid Unicode; save it as UTF-8", source) from None
    except ManifestError:
        if not_json and re.match(r'[\s\[]*{\s*"', text) and "\n---" not in text:
            problem = f"not valid JSON: {not_json.msg} (column {not_json.colno})"
            raise ManifestError(problem, source, not_json.lineno) from None
        raise


def _decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        zeros = "".join("x" if byte else "0" for byte in data[:4])
        encoding = _ZEROS.get(zeros, "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = f"is not {encoding.upper()} text; save it as UTF-8"
        raise ManifestError(problem, source, line) from None
