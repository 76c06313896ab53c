"""With a stand-in for torch.cuda. tests/devices/test_cuda.py has the same on a GPU."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import torch

from cl_runner.training.acceleration import cuda_graphs
from tests.methods.contract import assert_close_for_the_update
from tests.training.test_execution import fitted


def test_after_a_failed_capture_the_step_runs_traced_on_its_own_stream(monkeypatch, caplog):
    generator, current = Mock(), [own := Mock()]

    @contextmanager
    def on_stream(stream):
        before, current[0] = current[0], stream
        try:
            yield
        finally:
            current[0] = before

    @contextmanager
    def failing_capture(graph, stream):
        current[0] = stream  # and it stays there, as in torch
        yield
        raise RuntimeError("operation not permitted when stream is capturing\nAnd advice.")

    cuda = SimpleNamespace(Stream=Mock, CUDAGraph=Mock, stream=on_stream, graph=failing_capture)
    cuda.current_stream, cuda.current_device = lambda: current[0], lambda: 0
    cuda.default_generators = [generator]
    monkeypatch.setattr(cuda_graphs, "torch", SimpleNamespace(cuda=cuda, Tensor=torch.Tensor))

    weights, start, calls = fitted("cuda_graph")
    assert_close_for_the_update(weights, fitted("traced")[0], start, share=0)
    assert calls == 1 + 3  # the trace, and each epoch's short batch
    assert caplog.messages == [
        "The step runs traced, as it cannot be a CUDA graph: "
        "operation not permitted when stream is capturing"
    ]
    assert current == [own]
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())
