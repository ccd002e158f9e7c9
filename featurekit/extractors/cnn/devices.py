"""Where a network runs, in which precision, and on how many threads."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

import torch

from featurekit.errors import InputError
from featurekit.extractors.cnn.arithmetic import exact_float32

log = logging.getLogger(__name__)
CPU = torch.device("cpu")
_INSTALL = "install a torch built for it (https://pytorch.org/get-started/locally/)"
#: By the words in torch's error, what is wrong with a GPU and what mends it.
_FAULTS = {
    r"driver.* (too old|insufficient)": f"its driver is too old for this torch. Update the driver, or {_INSTALL}",
    r"no kernel image|invalid device function": f"this torch has no code for its architecture. To use it, {_INSTALL}",
    r"out of memory": "its memory is full. Close the programs that hold it",
}
# Only CUDA's allocator raises torch.OutOfMemoryError. MPS, the driver, cuBLAS and cuDNN raise a plain RuntimeError.
_GPU_MEMORY_FULL = r"(CUDA|HIP|MPS)\b.* out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC"
#: Limits on oneDNN's instructions under which it still offers bfloat16, but emulates it.
_EMULATING = ("AVX512_CORE", "AVX512_CORE_VNNI")
_mps_lock, _probe_lock = threading.RLock(), threading.Lock()


def choose_device(name: str) -> torch.device:
    """A device that works. `auto` passes over a GPU that does not, and one that is named is refused."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, mps, cuda or cuda:N.")
    if name == "cpu":
        return CPU
    gpus = _gpus()
    if name != "auto":
        device = torch.device(name)
        if (device.index or 0) >= sum(gpu.type == device.type for gpu in gpus):
            raise InputError(f"torch finds no {name} device here. Use --device cpu, or {_INSTALL}.")
        gpus = [device]
    for gpu in gpus:
        fault = _fault(gpu)
        if not fault:
            return gpu
        pass_over(name, gpu, fault)
    return CPU


def pass_over(name: str, device: torch.device, fault: str) -> None:
    """Say once that `auto` leaves a device unused, or refuse the device if it was asked for by `name`."""
    if name != "auto":
        raise InputError(f"The GPU {device} cannot be used: {fault}. With --device cpu, no GPU is needed.")
    tell_once(f"The GPU {device} is passed over: {fault}.")


@cache
def tell_once(message: str) -> None:
    """Warn of a slower way of computing, however many folds take it."""
    log.warning(message)


def _gpus() -> list[torch.device]:
    """Those that torch counts. It asks NVIDIA's management library, which also counts a GPU that cannot run."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        gpus.append(torch.device("mps"))
    return gpus


def _fault(gpu: torch.device) -> str:
    """Why a GPU cannot compute, or nothing if it can."""
    try:
        with _probe_lock, one_at_a_time(gpu), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's own account runs to a dozen lines
            _add_on(gpu)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        known = (fault for words, fault in _FAULTS.items() if re.search(words, str(error)))
        return next(known, f"torch cannot compute on it ({first_line(error)})")
    return ""


def _add_on(gpu: torch.device) -> None:
    """Only running a kernel tells: a GPU that is not in the wheel's list may still compile the wheel's PTX."""
    torch.ones(2, device=gpu).sum().item()


def first_line(error: Exception) -> str:
    """What torch's error says, without its advice on debugging."""
    return re.split(r"\n|\. ", str(error).strip())[0].rstrip(".")


def one_at_a_time(device: torch.device) -> AbstractContextManager[object]:
    """Enter it around each use of a device: MPS crashes when threads overlap (pytorch issue 197805).

    A thread may enter it again, but must not wait inside it for another that needs the device.
    """
    return _mps_lock if device.type == "mps" else nullcontext()


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS it crashes or corrupts gradients (pytorch pull request 181411)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def choose_precision(name: str, device: torch.device) -> str:
    """For training. bfloat16 only where the hardware computes in it; emulated, it is slower than float32."""
    if name == "int8":
        raise InputError("A network cannot be trained in int8. Use --precision auto, float32 or bfloat16.")
    if name != "auto":
        return name
    return "bfloat16" if _has_bfloat16(device) else "float32"


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported has the same rule, but asks the current GPU and not this one.
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device) >= (8, 0)
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    if device.type != "cpu" or limit.upper() in _EMULATING or not torch.backends.mkldnn.is_available():
        return False
    try:
        # The first asks the CPU, and the second oneDNN, which may have been told to use less of it.
        return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, RuntimeError):  # both are private, and float32 is right everywhere
        return False


class _Switches:
    """torch's switches belong to the process, so the first thread to come sets them and the last puts them back."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.thread_counts: list[int] = []  # one for each `computing` that is open
        self.undo = ExitStack()

    def enter(self, threads: int) -> None:
        with self.lock:
            if not self.thread_counts:
                self.undo = exact_float32()
                self.undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            self.thread_counts.append(threads)

    def leave(self, threads: int) -> None:
        with self.lock:
            self.thread_counts.remove(threads)
            if self.thread_counts:
                torch.set_num_threads(self.thread_counts[-1])
            else:
                self.undo.close()


_switches = _Switches()


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """Give each of torch's operations so many threads, keep float32 exact, and explain a GPU's lack of memory.

    Several threads may be inside it at once.
    """
    _switches.enter(threads)
    try:
        yield
    except RuntimeError as error:
        if not re.search(_GPU_MEMORY_FULL, str(error)):
            raise
        raise InputError(
            "The GPU ran out of memory. Close other programs that use it, or use --device cpu. "
            "In a new study, a smaller --size also needs less."
        ) from error
    finally:
        _switches.leave(threads)
