"""GPU memory as NVML reports it. Nothing is loaded until a process is seen to use CUDA."""

import contextlib
import functools
from typing import Any


class GpuWatch:
    @functools.cached_property
    def _nvml(self) -> Any:
        import pynvml

        return pynvml

    @functools.cached_property
    def devices(self) -> list[Any]:
        """None with no driver."""
        with contextlib.suppress(self._nvml.NVMLError):
            self._nvml.nvmlInit()
            return [self._nvml.nvmlDeviceGetHandleByIndex(at) for at in range(self._nvml.nvmlDeviceGetCount())]
        return []

    def figures(self, cuda_users: set[int]) -> list[list[int]]:
        """Device, PID, used and total, where PID 0 is the whole device.

        In a container NVML may give the host's PIDs, which could match any of ours by chance, or no amounts.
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
