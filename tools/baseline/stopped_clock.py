"""`podyard`, with the time of day read from the file that is its first argument."""

import sys
import time
from pathlib import Path

from podyard_cli.main import main
from podyard_service.loop.clock import SteadyClock

if __name__ == "__main__":
    clock = Path(sys.argv.pop(1))
    time.time = lambda: float(clock.read_text())
    SteadyClock.now = lambda self: time.time()  # type: ignore[method-assign]
    main()
