"""An attempt's output: a folder of segments, each named for the offset of its first byte."""

import contextlib
import os
from pathlib import Path

SEGMENT_BYTES = 4 * 2**20
SEGMENTS = 4


class LogWriter:
    """Keeps the newest output. What the disk refuses leaves a gap, and never stops the pod."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offset = 0
        self._segment: int | None = None
        self._room = 0
        self._mid_line = False

    def write(self, data: bytes) -> None:
        end = self._offset + len(data)
        self._mid_line = not data.endswith(b"\n")
        try:
            while data:
                written = os.write(self._open_segment(), data[: self._room])
                self._offset += written
                self._room -= written
                data = data[written:]
        except OSError:
            self._offset, self._room = end, 0

    def remark(self, text: str) -> bytes:
        """The bytes of a line that Podyard adds to the output."""
        return b"\n" * self._mid_line + f"podyard: {text}\n".encode(errors="replace")

    def close(self) -> None:
        segment, self._segment = self._segment, None
        if segment is not None:
            os.close(segment)

    def _open_segment(self) -> int:
        if self._segment is not None and self._room:
            return self._segment
        self.close()
        starts = _starts(self._folder)
        # A segment that the disk refused entirely must not push real output out.
        if starts and not _path(self._folder, starts[-1]).stat().st_size:
            _path(self._folder, starts.pop()).unlink()
        for start in starts[: 1 - SEGMENTS]:
            _path(self._folder, start).unlink()
        path = _path(self._folder, self._offset)
        self._segment = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._room = SEGMENT_BYTES
        return self._segment


def read_log(folder: Path, offset: int, max_bytes: int) -> tuple[int, bytes, bool]:
    """The first bytes kept at or after the offset: where they start, they, and whether more follow.

    Raises FileNotFoundError if there is no such log.
    """
    while True:
        starts = _starts(folder)
        # A segment can be rotated away between the listing and the read.
        with contextlib.suppress(FileNotFoundError):
            for start in starts:
                path = _path(folder, start)
                first, end = max(start, offset), start + path.stat().st_size
                if first < end:
                    with path.open("rb") as segment:
                        segment.seek(first - start)
                        data = segment.read(max_bytes)
                    return first, data, first + len(data) < end or start != starts[-1]
            return offset, b"", False


def log_size(folder: Path) -> int:
    return sum(_path(folder, start).stat().st_size for start in _starts(folder))


def _starts(folder: Path) -> list[int]:
    stems = (name.removesuffix(".log") for name in os.listdir(folder))
    return sorted(int(stem) for stem in stems if len(stem) == 16 and stem.isdecimal())


def _path(folder: Path, start: int) -> Path:
    return folder / f"{start:016}.log"
