"""OpenVINO, which runs a converted network on the CPU without torch.

Some machines have no wheel of it, so it is imported on first use. Each function then raises an ImportError.
"""

import functools
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from joblib import cpu_count

from featurekit.storage import Arrays

if TYPE_CHECKING:
    import openvino

#: How the steps that a graph leaves in floating point are computed. Unasked, OpenVINO would take 16 bits if it could.
_FLOATS = {"float32": "f32", "bfloat16": "bf16", "int8": "f32"}


@functools.cache
def _core() -> "openvino.Core":
    import openvino

    return openvino.Core()


def describe_cpu() -> tuple[str, list[str]]:
    """Its name, and the kinds of arithmetic that OpenVINO offers on it."""
    return _core().get_property("CPU", "FULL_DEVICE_NAME"), _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Compiled:
    """A `Runner` of a graph. Each call takes one core, so that no number depends on how many there are."""

    def __init__(self, graph: "openvino.Model", precision: str) -> None:
        self.graph = graph
        cores = cpu_count(only_physical_cores=True)
        options = {
            "INFERENCE_PRECISION_HINT": _FLOATS[precision],
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # the processes that read scans share these cores
        }
        self._compiled = _core().compile_model(graph, "CPU", options)
        self._of_thread = threading.local()

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        if not hasattr(self._of_thread, "request"):
            self._of_thread.request = self._compiled.create_infer_request()
        outputs = self._of_thread.request.infer(np.ascontiguousarray(pixels), share_outputs=True)
        return outputs.to_tuple()


def packed(graph: "openvino.Model") -> Arrays:
    """OpenVINO's own XML and bytes, which hold no code."""
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        openvino.save_model(graph, path := Path(folder, "network.xml"), compress_to_fp16=False)
        return {"xml": np.fromfile(path, np.uint8), "bin": np.fromfile(path.with_suffix(".bin"), np.uint8)}


def unpacked(arrays: Arrays) -> "openvino.Model":
    import openvino

    return _core().read_model(arrays["xml"].tobytes(), openvino.Tensor(arrays["bin"]))
