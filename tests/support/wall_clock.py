"""Wall clocks that a test can step, each for some processes of its choice.

Time namespaces shift only the monotonic clocks. libfaketime 0.9.10 can leave those alone, but then
makes Python's `time.sleep` fail. So a small library of our own, wall_clock.c, is preloaded.
"""

import os
import struct
import subprocess
from pathlib import Path


def preload(folder):
    """Build the library, and have every process that this one starts from now on load it.

    Call this before the fork server starts. A process with no clock's `env` keeps the true time.
    """
    library = folder / "wall_clock.so"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-O", "-o", library, source, "-ldl"], check=True)
    library.chmod(0o755)
    os.environ["LD_PRELOAD"] = str(library)


class WallClock:
    """The wall clock of the processes that have `env` in their environment."""

    def __init__(self, path):
        self.env = {"WALL_CLOCK_OFFSET": str(path)}
        self._path = path
        path.touch()
        path.chmod(0o644)
        self.set_offset(0)

    def set_offset(self, seconds):
        """Step the clock, so that it is this far ahead of the true time."""
        with self._path.open("r+b") as file:  # a mapped file must not be truncated
            file.write(struct.pack("q", seconds))
