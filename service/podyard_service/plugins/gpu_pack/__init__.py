"""GpuPacking: prefers the node and the device where a pod strands the least GPU."""

from podyard_service.plugins.gpu_pack.plugin import GpuPacking

__all__ = ["GpuPacking"]
