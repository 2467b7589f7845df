"""YAML and JSON as plain values, with errors that name the file, the line and the field.

The manifest reader and the server's configuration reader are both built on this package, so they
accept the same syntax and word their errors alike.
"""
