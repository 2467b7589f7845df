"""Objects as JSON and YAML that hold nothing a terminal would act on."""

import json
import re
import sys
from typing import Any

from podyard_cli.terminal import UNSAFE

# Text that PyYAML leaves bare and that other readers take for a number or a boolean.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?(?:0[oO][0-7]+|[0-9_.]+(?:[eE][-+]?[0-9]+)?)")


def print_data(value: Any, output: str) -> None:
    """Print a value in the format that -o names: "json" or "yaml"."""
    if output == "json":
        print_json(value)
    else:
        _write(yaml_text(value))


def print_json(value: Any, indent: int | None = 2) -> None:
    _write(json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def yaml_text(value: Any) -> str:
    """A value as YAML, with quotes around any text that is unsafe or could be misread."""
    import yaml

    def represent(dumper: Any, text: str) -> Any:
        style = '"' if UNSAFE.search(text) or _AMBIGUOUS.fullmatch(text) else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    dumper: Any = type("Dumper", (getattr(yaml, "CSafeDumper", yaml.SafeDumper),), {})
    dumper.add_representer(str, represent)
    return str(yaml.dump(value, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**30))


def _write(text: str) -> None:
    # Unsafe characters stand only within double quotes, where both formats read this escape.
    safe = UNSAFE.sub(lambda m: m[0] if m[0] == "\n" else f"\\u{ord(m[0]):04x}", text)
    sys.stdout.buffer.write(safe.encode())
    sys.stdout.buffer.flush()
