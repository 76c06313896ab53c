"""Every way of running a step gives what the plain one gives."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cl_runner.basics.seeds import Seeds
from cl_runner.projection.vectors import flat
from cl_runner.training.loop import Loop
from cl_runner.training.optimizer import SGD
from cl_runner.training.products import fast_products
from tests.support import CPU, needs_compiler, run


def fitted(execution, momentum=0.0, reads_the_loss=False, width=8):
    torch.manual_seed(0)
    x, y = torch.randn(70, 300), torch.randint(3, (70,))
    hidden = nn.Linear(300, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)
    model = nn.Sequential(*hidden, nn.Linear(width, 3))
    optimizer, calls = SGD(model.parameters(), 0.1, momentum), []

    def step(batch):
        calls.append(1)
        loss = F.cross_entropy(model(batch.x), batch.y) * (1 - batch.progress)
        return optimizer.minimize(loss if not reads_the_loss or loss.item() > 0.5 else 2 * loss)

    loop = Loop(Seeds(0), CPU, execution)
    loop.fit(step, x, y, state=[model, optimizer], epochs=3, batch_size=16, static=True)
    return model.state_dict(), len(calls)


@pytest.mark.parametrize("execution", ["traced", "compiled"])
@pytest.mark.parametrize(("momentum", "width"), [(0.0, 8), (0.9, 700)])
def test_fast_step_equals_eager_step(execution, momentum, width):
    (fast, calls), (eager, _) = (fitted(e, momentum, width=width) for e in (execution, "eager"))
    torch.testing.assert_close(fast, eager, atol=1e-4, rtol=1e-4)
    assert calls == 1 + 3  # the trace, and each epoch's short batch


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_the_traced_step_runs_with_one_notice(compiler, monkeypatch, caplog):
    monkeypatch.setenv("CC", compiler)
    torch.testing.assert_close(fitted("compiled")[0], fitted("traced")[0], atol=0, rtol=0)
    assert caplog.text.count("for want of a C compiler") == 1


def test_step_that_reads_a_value_runs_eagerly_with_one_notice(caplog):
    (traced, _), (eager, _) = (fitted(e, reads_the_loss=True) for e in ("traced", "eager"))
    torch.testing.assert_close(traced, eager, atol=0, rtol=0)
    assert caplog.text.count("runs eagerly") == 1


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_sgd_is_torchs(momentum):
    ours, theirs = (torch.ones(3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    optimizer, reference = SGD([ours], 0.1, momentum), torch.optim.SGD([theirs], 0.1, momentum)
    for _ in range(4):
        optimizer.minimize(ours.sin().sum())
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_fast_products_keep_the_precision_of_float32():
    left, right = torch.randn(200, 3000), torch.randn(3000, 200)
    before, exact = torch.backends.mkldnn.matmul.fp32_precision, left.double() @ right.double()
    with fast_products():
        assert (left @ right - exact).norm() < 1e-5 * exact.norm()  # bfloat16 gives 3e-3
    assert torch.backends.mkldnn.matmul.fp32_precision == before


ON_CUDA = ["sgd", "ogd", "pca_ogd", "cf_ogd method.iterations=5", "ewc", "agem", "owm", "gpm"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def assert_runs_agree(digits, tmp_path, method, *ways):
    overrides = [*digits, *f"method={method} model.depth=2 model.width=32 train.epochs=4".split()]
    one, other = (
        run(tmp_path / str(number), *overrides, f"execution={how}", device=torch.device(where))
        for number, (where, how) in enumerate(ways)
    )
    ours, plain = (flat(each.method.model.parameters()).cpu() for each in (one, other))
    assert (ours - plain).norm() < 0.01 * plain.norm()
    assert one.matrix[-1] == pytest.approx(other.matrix[-1], abs=2)


@needs_compiler
@pytest.mark.parametrize(
    "method", ["ogd", "cf_ogd method.iterations=3", "aop scenario=class_il", "er scenario=class_il"]
)
def test_compiled_run_equals_eager(method, digits, tmp_path, caplog):
    method += " scenario.num_tasks=2"
    assert_runs_agree(digits, tmp_path, method, ("cpu", "compiled"), ("cpu", "eager"))
    assert "compiler" not in caplog.text and "runs eagerly" not in caplog.text


@needs_cuda
@pytest.mark.parametrize("method", [*ON_CUDA, "er scenario=class_il"])
def test_cuda_graph_equals_eager(method, digits, tmp_path, caplog):
    assert_runs_agree(digits, tmp_path, method, ("cuda", "cuda_graph"), ("cuda", "eager"))
    assert "runs eagerly" not in caplog.text


@needs_cuda
@pytest.mark.parametrize("method", [*ON_CUDA, "rls method.num_features=200"])
def test_cuda_agrees_with_the_cpu(method, digits, tmp_path):
    assert_runs_agree(digits, tmp_path, method, ("cuda", "auto"), ("cpu", "auto"))


@needs_cuda
@pytest.mark.parametrize("method", ["sgd", "cf_ogd method.iterations=5", "owm"])
def test_no_host_synchronisation_inside_an_epoch(method, digits, tmp_path, monkeypatch):
    accelerated = Loop._accelerated

    def strictly(loop, *arguments):
        step = accelerated(loop, *arguments)

        def checked(*batch):
            torch.cuda.set_sync_debug_mode("error")
            try:
                step(*batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return checked

    monkeypatch.setattr(Loop, "_accelerated", strictly)
    overrides = [*digits, *f"method={method} execution=cuda_graph".split()]
    assert run(tmp_path, *overrides, device=torch.device("cuda")).folder.status() == "done"
