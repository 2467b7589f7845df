"""Podyard's server. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

__all__ = ["OfflineExplanation", "explain_offline"]

if TYPE_CHECKING:
    from podyard_service.offline import OfflineExplanation, explain_offline
else:
    # Loaded on first use, so that a server starts without the manifest reader.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'podyard_service' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("podyard_service.offline"), name)
