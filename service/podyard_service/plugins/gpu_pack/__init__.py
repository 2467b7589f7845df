"""GpuPacking: prefer the node and the device where a pod spoils the least GPU for later pods."""

from podyard_service.plugins.gpu_pack.plugin import GpuPacking

__all__ = ["GpuPacking"]
