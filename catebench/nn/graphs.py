"""The capture of a function's kernels as a CUDA graph."""

import gc
from collections.abc import Callable
from functools import cache

import torch


class GraphedFunction:
    """Runs `function` eagerly in the first call, and as a CUDA graph in all later ones.

    The eager call initializes libraries and compiles kernels, neither of which can be captured.

    Parameters
    ----------
    function : callable
        Takes no arguments. It must read and write only device tensors that outlive this object, and never synchronize.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._is_initialized = False
        self._replay: Callable[[], None] | None = None

    def __call__(self) -> None:
        """Launch the function's kernels on the current stream."""
        if not self._is_initialized:
            _run_on_capture_stream(self._function)
            self._is_initialized = True
            return
        if self._replay is None:
            self._replay = capture_graph(self._function)
        self._replay()


def _run_on_capture_stream(function: Callable[[], None]) -> None:
    """Call `function` on the capture stream, in order with the work of the current stream."""
    stream = _get_capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)


def capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Record the kernels of `function` without running them, and return a function that launches them."""
    graph = torch.cuda.CUDAGraph()

    def capture() -> None:
        # `torch.cuda.graph` would also synchronize and empty the allocator's cache, which takes longer than a capture.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            function()
        finally:
            graph.capture_end()

    was_collecting = gc.isenabled()
    gc.disable()  # destroying an earlier graph would invalidate the capture
    try:
        _run_on_capture_stream(capture)
    finally:
        if was_collecting:
            gc.enable()
    return graph.replay


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, because cuBLAS keeps a workspace for every stream that it has run on."""
    return torch.cuda.Stream(device_index)
