"""Running an ONNX model in ONNX Runtime: on a GPU where that works, and otherwise on the CPU."""

import threading
from functools import cached_property
from typing import Any

import numpy as np

from tensorbox.console import native_stderr_hidden, warn
from tensorbox.model.onnx import first_line
from tensorbox.system.extras import import_extra
from tensorbox.system.hardware import cores

_CPU, _GPU = "CPUExecutionProvider", "CUDAExecutionProvider"
_this_thread = threading.local()


def threads() -> int:
    """How many threads a runtime gets. By default it would count cores that are not ours."""
    if hasattr(_this_thread, "is_alone"):
        return 1
    return min(cores(), 8)  # one image gives too little work for more


def work_alone() -> None:
    """Keep this thread's calls to one core, which is faster where each core has such a thread."""
    _this_thread.is_alone = True


class Session:
    """A model that threads may share. Messages call it `name`.

    `spinning=False` is for a process that does other work too: idle threads then leave the cores.
    A model that the CPU cannot run raises the runtime's own error, whose types have no common base.
    """

    def __init__(self, content: bytes, name: object, spinning: bool = True) -> None:
        self._runtime = import_extra("onnxruntime")
        self._content, self._name, self._spinning = content, name, spinning
        self._lock = threading.Lock()
        self._on_cpu: dict[int, Any] = {}  # by the number of threads
        self._on_gpu = None
        if _GPU in self._runtime.get_available_providers():
            self._on_gpu = self._gpu_session()
        session = self._on_gpu or self._cpu_session(threads())
        self.properties: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.inputs = [each.name for each in session.get_inputs()]
        self._outputs = [each.name for each in session.get_outputs()]

    @property
    def is_on_gpu(self) -> bool:
        return self._on_gpu is not None

    @cached_property
    def mixes_batches(self) -> bool:
        """Whether it rounds a batch as a whole, so that an image's result depends on the others."""
        return b"DynamicQuantizeLinear" in self._content

    def __call__(self, *values: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs by name, for the inputs in their order."""
        feed = dict(zip(self.inputs, values, strict=True))
        if session := self._on_gpu:
            try:
                return dict(zip(self._outputs, session.run(None, feed), strict=True))
            except Exception as error:
                self._on_gpu = None
                self._warn_of_gpu(error)
        session = self._cpu_session(threads())
        return dict(zip(self._outputs, session.run(None, feed), strict=True))

    def _cpu_session(self, count: int) -> Any:
        with self._lock:
            if count not in self._on_cpu:
                self._on_cpu[count] = self._opened([_CPU], count)
            return self._on_cpu[count]

    def _gpu_session(self) -> Any:
        try:
            with native_stderr_hidden():
                session = self._opened([_GPU, _CPU], threads())
        except Exception as error:
            self._cpu_session(threads())  # if this fails too, the file is at fault
            self._warn_of_gpu(error)
            return None
        if _GPU not in session.get_providers():
            self._warn_of_gpu("ONNX Runtime found no GPU, or not the CUDA libraries that it needs")
            return None
        return session

    def _opened(self, providers: list[str], count: int) -> Any:
        # Not `session.set_denormal_as_zero`: it changes the arithmetic of the calling thread too.
        options = self._runtime.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions
        options.intra_op_num_threads = count
        options.add_session_config_entry("session.intra_op.allow_spinning", f"{self._spinning:d}")
        # Its own fallback prints to standard output, and would hide from us that it took place.
        return self._runtime.InferenceSession(self._content, options, providers, enable_fallback=0)

    def _warn_of_gpu(self, cause: object) -> None:
        warn(f"{self._name} runs on the CPU, because it failed on the GPU ({first_line(cause)}).")
