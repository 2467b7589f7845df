"""The part of the SDK that Podyard's own server, command, agent and Snakemake plugin may import.

This is no public API: any release may change it. Those four packages use the SDK's public names
and this package, and import-linter keeps them out of every other private module.

Something belongs here only if the SDK and one of those packages must agree on it:

- `kinds`: the table of kinds, and the wrapper in which objects travel.
- `well_known`, `enums`: names that mean the same on every side.
- `taints`, `selectors`: kubectl's text forms.
- `settings`, `tls`, `backoff`: how a client finds a server, trusts it and tries it again.
- `release`: the version, and the names of the server's features.
- `limits`: how large a request or a file may be.
- `agent_hooks`: what the node agent needs of `podyard.agent` beyond its public names.
- `documents`: YAML and JSON, with errors that name the line.
- `manifests`: the manifest reader's entry points that are not public.

This file imports nothing, so that a caller loads only the modules that it names.
"""
