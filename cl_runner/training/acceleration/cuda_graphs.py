"""A traced step as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable

import torch
from torch import Tensor


def captured(step: Callable[..., None], inputs: list[Tensor]) -> Callable[..., None]:
    # Libraries allocate their workspaces at first use, which must happen before the capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step(*inputs)

    def replay(rows: Tensor, progress: Tensor, _keep_alive: object = step) -> None:
        inputs[0].copy_(rows)
        inputs[1].copy_(progress)
        graph.replay()

    return replay
