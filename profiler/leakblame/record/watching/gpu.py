"""GPU memory as NVML reports it. Nothing is loaded until a process is seen to use CUDA."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any


class GpuWatch:
    @functools.cached_property
    def _nvml(self) -> Any:
        import pynvml

        return pynvml

    def _instances(self, device: Any) -> Iterator[Any]:
        """The instances that MIG has cut the device into, if any."""
        with contextlib.suppress(self._nvml.NVMLError):
            for at in range(self._nvml.nvmlDeviceGetMaxMigDeviceCount(device)):
                with contextlib.suppress(self._nvml.NVMLError):
                    yield self._nvml.nvmlDeviceGetMigDeviceHandleByIndex(device, at)

    @functools.cached_property
    def devices(self) -> list[Any]:
        """NVML's handle for each GPU, or for each of its MIG instances.
        Empty with no driver. A GPU that NVML refuses is left out."""
        found = []
        with contextlib.suppress(self._nvml.NVMLError):
            self._nvml.nvmlInit()
            for at in range(self._nvml.nvmlDeviceGetCount()):
                with contextlib.suppress(self._nvml.NVMLError):
                    device = self._nvml.nvmlDeviceGetHandleByIndex(at)
                    found += list(self._instances(device)) or [device]
        return found

    @functools.cached_property
    def uuids(self) -> list[str]:
        """Each device's UUID, as its hexadecimal digits alone; empty for one that is unknown."""
        found = [""] * len(self.devices)
        for at, device in enumerate(self.devices):
            with contextlib.suppress(self._nvml.NVMLError):
                found[at] = self._nvml.nvmlDeviceGetUUID(device).replace("-", "")[-32:]
        return found

    def figures(self, cuda_users: set[int]) -> list[list[int]]:
        """Returns [device, PID, used, total] for each device, and for each of `cuda_users` on it.

        PID 0 stands for the whole device. In a container NVML may give no amounts, or the host's PIDs. Those could
        match any of our PIDs by chance, so only processes that are known to use CUDA are accepted.
        """
        found = []
        for number, device in enumerate(self.devices):
            with contextlib.suppress(self._nvml.NVMLError):
                memory = self._nvml.nvmlDeviceGetMemoryInfo(device)
                found.append([number, 0, memory.used, memory.total])
                for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(device):
                    if process.pid in cuda_users and process.usedGpuMemory:
                        found.append([number, process.pid, process.usedGpuMemory, memory.total])
        return found
