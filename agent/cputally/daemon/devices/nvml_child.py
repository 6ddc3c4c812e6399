"""Reads NVIDIA's GPUs, as a program of its own, since a call into NVML can hang for good.

For each line on its input it prints one line of JSON: a list of model.gpu_sample.GpuSample, or the
reason why there is none. It imports nothing of cputally, which keeps it small.
"""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pynvml as nvml

Json = dict[str, Any]
# These mean that a GPU or a driver does not have the figure, which is no fault.
LACKING = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_NOT_FOUND,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_NO_PERMISSION,
)


def optional(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nvml.NVMLError as error:
        if error.value in LACKING:
            return None
        raise


def memory_in_use(handle: Any) -> int | None:
    """The first version of the call counts what the driver reserves for itself as used."""
    info = optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
    info = info or optional(nvml.nvmlDeviceGetMemoryInfo, handle)
    return int(info.used) if info else None


def memory_by_pid(handle: Any) -> dict[int, int | None] | None:
    computing = optional(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if computing is None:
        return None
    drawing = optional(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
    return {each.pid: each.usedGpuMemory for each in (*drawing, *computing)}


class Gpu:
    def __init__(self, index: int) -> None:
        self._names: Json = {"uuid": f"unknown-{index}", "position": index}
        self._handle: Any = None
        self._sampled_until = self._processes_until = 0

    def read(self) -> list[Json]:
        try:
            if not self._handle:
                self._identify()
            return self._read()
        except nvml.NVMLError as error:
            return [self._names | {"problem": str(error)}]

    def _identify(self) -> None:
        """Once, since look-ups can fail while any GPU is lost."""
        handle = nvml.nvmlDeviceGetHandleByIndex(self._names["position"])
        self._names |= {
            "uuid": nvml.nvmlDeviceGetUUID(handle),
            "minor": optional(nvml.nvmlDeviceGetMinorNumber, handle),
            "model": optional(nvml.nvmlDeviceGetName, handle),
        }
        self._handle = handle

    def _read(self) -> list[Json]:
        handle = self._handle
        millijoules = optional(nvml.nvmlDeviceGetTotalEnergyConsumption, handle)
        milliwatts = optional(nvml.nvmlDeviceGetPowerUsage, handle)
        whole = self._names | {
            "joules": None if millijoules is None else millijoules / 1000,
            "watts": None if milliwatts is None else milliwatts / 1000,
        }
        mig_mode = optional(nvml.nvmlDeviceGetMigMode, handle)
        if mig_mode and mig_mode[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            return [whole | {"is_partitioned": True}, *self._instances()]
        figures = {"utilization": self._utilization(), "memory": memory_in_use(handle)}
        return [whole | figures | {"processes": self._processes(bool(figures["utilization"]))}]

    def _utilization(self) -> float | None:
        """The plain call covers at most the last second, and the driver's buffer far more."""
        kind, since = nvml.NVML_GPU_UTILIZATION_SAMPLES, self._sampled_until
        _, samples = optional(nvml.nvmlDeviceGetSamples, self._handle, kind, since) or (0, [])
        if samples:
            self._sampled_until = max(each.timeStamp for each in samples)
            mean: float = sum(each.sampleValue.uiVal for each in samples) / len(samples)
            return min(mean / 100, 1.0)
        rates = optional(nvml.nvmlDeviceGetUtilizationRates, self._handle)
        return min(rates.gpu / 100, 1.0) if rates else None

    def _processes(self, is_busy: bool) -> list[tuple[int, int | None, float | None]] | None:
        memory = memory_by_pid(self._handle)
        if memory is None:
            return None
        # Only processes that did some work have samples, and they may have ended since.
        call, since = nvml.nvmlDeviceGetProcessUtilization, self._processes_until
        samples = (is_busy and optional(call, self._handle, since)) or []
        work: dict[int, float] = {}
        for each in samples:
            self._processes_until = max(self._processes_until, each.timeStamp)
            if each.pid and each.smUtil:
                work[each.pid] = work.get(each.pid, 0) + each.smUtil
        return [(pid, memory.get(pid, 0), work.get(pid)) for pid in memory.keys() | work]

    def _instances(self) -> Iterator[Json]:
        """Looked up each time, since a handle dies with its instance."""
        for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(self._handle)):
            if instance := optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, place):
                memory = memory_by_pid(instance)
                yield {
                    "uuid": nvml.nvmlDeviceGetUUID(instance),
                    "model": optional(nvml.nvmlDeviceGetName, instance),
                    "memory": memory_in_use(instance),
                    "processes": None
                    if memory is None
                    else [(*each, None) for each in memory.items()],
                }


def main(timeout: float) -> None:
    # If the agent stops during a poll, end without a traceback in its log.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gpus: list[Gpu] = []
    for _ in sys.stdin:
        # If the agent has died meanwhile, nothing else would end a call that hangs.
        signal.setitimer(signal.ITIMER_REAL, 2 * timeout)
        try:
            if not gpus:
                nvml.nvmlInit()
                gpus = [Gpu(index) for index in range(nvml.nvmlDeviceGetCount())]
            answer: object = [sample for gpu in gpus for sample in gpu.read()]
        except nvml.NVMLError as error:
            answer = str(error)
        print(json.dumps(answer), flush=True)
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main(float(sys.argv[1]))
