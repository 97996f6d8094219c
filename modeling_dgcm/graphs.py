"""CUDA graphs. On a few frames a GPU mostly waits for Python to launch kernels; a graph launches them at once."""

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, cuda

from .errors import first_line

DEVICE_TYPE = "cuda"
MAX_GRAPHS = 8
Network = Callable[..., Mapping[str, Any]]

# A process records one graph at a time, and a graph's tensors serve one caller at a time.
_LOCK = threading.Lock()


class Graphs:
    """Runs a frozen network. Inputs of a shape that came before are recorded, and from then on replayed."""

    def __init__(self) -> None:
        self.seen: set[Hashable] = set()
        self.recorded: dict[Hashable, tuple[cuda.CUDAGraph, dict[str, Tensor], Mapping[str, Tensor]]] = {}
        self.room = MAX_GRAPHS
        self.finished: cuda.Event | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, ()  # A copied network has its weights elsewhere.

    def __call__(self, network: Network, inputs: dict[str, Tensor]) -> Mapping[str, Any]:
        device = next(iter(inputs.values())).device
        if (
            device.type != DEVICE_TYPE
            or any(value.requires_grad or value.device != device for value in inputs.values())
            or torch.is_autocast_enabled(DEVICE_TYPE)
            or torch.compiler.is_compiling()
            or cuda.is_current_stream_capturing()
        ):
            return network(**inputs)
        key = tuple((name, value.shape, value.dtype) for name, value in inputs.items())
        # Tensors made in inference mode could not be refilled outside it.
        with _LOCK, cuda.device(device), torch.inference_mode(False), torch.no_grad():
            if self.room and key in self.seen and key not in self.recorded:
                self._record(key, network, inputs)
            if key in self.recorded:
                return self._replay(key, inputs)
        outputs = network(**inputs)
        self.seen.add(key)
        return outputs

    def _record(self, key: Hashable, network: Network, inputs: dict[str, Tensor]) -> None:
        slots = {name: value.clone() for name, value in inputs.items()}
        # Graphs run in turn and their results are copied out at once, so they can share their working memory.
        pool = next((graph.pool() for graph, _, _ in self.recorded.values()), None)
        graph, stream = cuda.CUDAGraph(), cuda.Stream()
        stream.wait_stream(cuda.current_stream())
        try:
            with cuda.stream(stream):
                network(**slots)  # Libraries set themselves up for each stream, which must not be recorded.
                with cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    outputs = network(**slots)
        except RuntimeError as error:  # such as from a backbone that reads values on the host
            self.room = 0
            warnings.warn(f"The model runs without CUDA graphs, which is slower: {first_line(error)}", stacklevel=1)
        else:
            self.room -= 1
            self.recorded[key] = graph, slots, outputs

    def _replay(self, key: Hashable, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        graph, slots, outputs = self.recorded[key]
        if self.finished is not None:
            self.finished.wait()  # The last caller may have used another stream.
        for name, value in inputs.items():
            slots[name].copy_(value)
        graph.replay()
        results = {name: value.clone() for name, value in outputs.items()}
        self.finished = cuda.current_stream().record_event()
        return results
