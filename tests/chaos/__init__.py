"""Real processes under traffic and faults, checked against named promises."""
