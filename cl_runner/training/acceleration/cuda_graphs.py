"""A traced step as a CUDA graph, which launches all its kernels in one call."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)


def captured(step: Callable[..., None], inputs: list[Tensor]) -> Callable[..., None]:
    """Or `step` itself, if it does something that a graph cannot hold."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        # `torch.cuda.graph` does not leave its stream when a capture fails. This block does.
        with torch.cuda.stream(stream):
            step(*inputs)  # libraries allocate their workspaces at first use, not in a capture
            with torch.cuda.graph(graph, stream=stream):
                step(*inputs)
    except RuntimeError as error:
        _release_generator()
        cause = str(error.__context__ or error).partition("\n")[0]
        log.warning("The step runs traced, as it cannot be a CUDA graph: %s", cause)
        return step
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    def replay(rows: Tensor, progress: Tensor, _keep_alive: object = step) -> None:
        inputs[0].copy_(rows)
        inputs[1].copy_(progress)
        graph.replay()

    return replay


def _release_generator() -> None:
    """A failed capture can leave the generator's state refusing to draw. A copy of it does not."""
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    generator.graphsafe_set_state(generator.clone_state())
