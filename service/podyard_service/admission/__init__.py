"""Admission: the checks of what callers send, before the engine sees it.

Each kind has a module: `pods`, `jobs`, `nodes`, and `objects` for the rest. They are built from the
checks of fields in `checks`, `constraint_checks` and `volume_checks`. A failed check raises Invalid
with the field's path.
"""
