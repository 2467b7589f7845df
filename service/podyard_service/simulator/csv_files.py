"""CSV files as people and spreadsheets save them."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from podyard._internal.limits import MAX_DUMP_BYTES, read_file
from podyard_service.simulator.errors import SimulationError

_LINES_ABOVE_HEADER = 20
_MOST = 2**40
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,][0-9]{3})+")
_ABSENT = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})


class Row(NamedTuple):
    """A row of a CSV file: its place as "path:line", and its cells by column."""

    place: str
    cells: dict[str, str]

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        return "" if value.lower() in _ABSENT else value

    def whole(self, column: str) -> int:
        """A cell as a whole number. Raises SimulationError."""
        value = self.cells.get(column, "")
        if len(value) < 12 and value.isascii() and value.isdigit():
            return int(value)
        if _GROUPED.fullmatch(value):
            raise self.error(f"{column} is {value!r}; write it with no separator of thousands")
        number = Decimal(plain) if _NUMBER.fullmatch(plain := value.replace(",", ".")) else None
        if number is None or number > _MOST or number % 1:
            found = repr(value[:40]) if value else "empty"
            raise self.error(f"{column} is {found}; write a whole number from 0 to 2^40")
        return int(number)

    def error(self, problem: str) -> SimulationError:
        return SimulationError(f"{self.place}: {problem}")


def read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows below the first line that has the required columns. There is at least one."""
    lines = io.StringIO(_text(path), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines, required)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise SimulationError(f"{path}:{start + 1}: the column {twice[0]} is there twice")
    rows = []
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith("#") or _names(cells) == header:
                continue
            row = Row(
                f"{path}:{start + 1 + reader.line_num}", dict(zip(header, cells, strict=False))
            )
            if any(cells[len(header) :]):
                raise row.error(f"it has {len(cells)} values, but there are {len(header)} columns")
            rows.append(row)
    except csv.Error as error:
        raise SimulationError(
            f"{path}:{start + 1 + reader.line_num}: {error}; check its quotation marks"
        ) from None
    if not rows:
        raise SimulationError(f"{path}: there is no row below the header")
    return rows


def _text(path: Path) -> str:
    try:
        data = read_file(path, MAX_DUMP_BYTES)
    except OSError as error:
        raise SimulationError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise SimulationError(f"{path} is not text; unpack it, or save it as CSV")
    return text.removesuffix("\x1a")


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The index of the header's line, the delimiter, and the names of the columns."""
    missing = list(required)
    for index, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in ",;\t|":
            cells = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            header = _names(next(cells, []))
            lacking = [name for name in required if name not in header]
            if not lacking:
                return index, delimiter, header
            missing = min(missing, lacking, key=len)
    raise SimulationError(
        f"{path}: found no column {', '.join(missing)}; the header needs {', '.join(required)}"
    )


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip("\ufeff#").strip().lower()) for cell in cells]
