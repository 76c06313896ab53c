"""The C of each operation against torch's own, on inputs other than the traced ones."""

import random

import pytest
import torch
import torch.nn.functional as F

from cl_runner.training.acceleration import compiling
from cl_runner.training.acceleration.tracing import as_function, trace
from tests.support import needs_compiler

pytestmark = needs_compiler


def replayed(compute, first, second, build):
    """What `compute` gives for the second inputs, once it is traced on the first."""
    outputs = [torch.empty_like(each) for each in compute(*first)]

    def step(*inputs):
        for place, result in zip(outputs, compute(*inputs), strict=True):
            place.copy_(result)

    fast = build(trace(step, *first))
    for _ in range(2):  # nothing may be left over from the call before
        fast(*second)
    return outputs


def all_in_c(traced):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "_by_torch", lambda call: pytest.fail(f"no C for {call.op}"))
        return compiling.compiled(traced, only_if_faster=False)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-march=native", ""])  # the second has the narrowest vectors
def test_products_of_any_shape_and_layout_equal_float64(flags, monkeypatch):
    monkeypatch.setattr(compiling, "FLAGS", compiling.FLAGS.replace("-march=native", flags))
    compiling._library.cache_clear()
    draw, sides = random.Random(0), [1, 2, 7, 16, 17, 31, 40, 100]
    shapes = [[draw.choice(sides) for _ in range(3)] for _ in range(20)] + [[11, 250, 300]]
    layouts = [[draw.random() < 0.5 for _ in range(3)] for _ in shapes]

    def inputs():
        return [
            torch.randn(columns, rows).T if is_transposed else torch.randn(rows, columns)
            for (m, k, n), layout in zip(shapes, layouts, strict=True)
            for (rows, columns), is_transposed in zip([(m, k), (k, n), (m, n)], layout, strict=True)
        ]

    def compute(*matrices):
        results = []
        for a, b, c in zip(matrices[::3], matrices[1::3], matrices[2::3], strict=True):
            forms = [
                lambda a, b, c: a @ b,
                lambda a, b, c: c.clone().addmm_(a, b, alpha=-0.5, beta=0.9),
                lambda a, b, c: torch.addmm(c[0], a, b),
                lambda a, b, c: torch.addmv(c[:, 0], a, b[:, 0], alpha=2),
                lambda a, b, c: a[0] @ b,
            ]
            results.append(forms[len(results) % len(forms)](a, b, c))
        return results

    second = inputs()
    found = replayed(compute, inputs(), second, all_in_c)
    exact = compute(*(each.double() for each in second))
    torch.testing.assert_close(found, exact, atol=1e-4, rtol=1e-5, check_dtype=False)


def formulas(x, v, y):
    tiny, zero = v[0], x.new_zeros(2)
    return [
        *(x + v, x.sub(v, alpha=2), 1 - x, x * v[:, None].T, y / 3, -x, x.abs().sqrt(), 1 / v),
        *(x.addcmul(x, v, value=-2), x.addcdiv(x, v), x.lerp(v, 0.3), x.square(), 0.5**tiny),
        *(x.relu(), x.clamp_min(0.1), x.clamp(-0.5, 0.5), y.clamp(max=2), x.clamp(min=tiny)),
        *(x < 0, y > 1.5, y >= 2, y == 1, torch.where(x > 0, x, v), (x * 0 + v * 9)[1:].long()),
        *(x.sum(), x.sum(0), x.T.sum(0, keepdim=True), x.mean(-1), (y > 1).sum(), v @ v),
        *(x.double() @ v.double(), x.addr(x[:, 1], v, alpha=-1), x.index_select(0, y), zero + 1),
        *(torch.cat([x, x[:, :2]], 1), torch.stack([v, v * 2], 1), torch.full_like(v, -torch.inf)),
    ]


def inputs_with_a_nan():
    x = torch.randn(5, 19)
    x[0, 3] = torch.nan
    return x, torch.randn(19), torch.randint(5, (5,))


def test_formulas_equal_torch():
    second = inputs_with_a_nan()
    found = replayed(formulas, inputs_with_a_nan(), second, all_in_c)
    torch.testing.assert_close(found, formulas(*second), equal_nan=True, atol=1e-5, rtol=1e-5)


def test_cross_entropy_and_its_gradient_equal_torch():
    logits = torch.randn(6, 7, requires_grad=True)

    def compute(offsets, y):
        results = []
        for reduction in ("mean", "sum", "none"):
            loss = F.cross_entropy((logits + offsets).relu() + offsets, y, reduction=reduction)
            results += [loss.detach(), *torch.autograd.grad(loss.square().sum(), logits)]
        return results

    second = torch.randn(6, 7), torch.tensor([0, 5, 2, -100, 1, 1])
    second[0][:, 6] = -1e9
    found = replayed(compute, (torch.randn(6, 7), torch.randint(7, (6,))), second, all_in_c)
    torch.testing.assert_close(found, compute(*second), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("build", [as_function, lambda t: compiling.compiled(t, False)])
def test_operations_left_to_torch_literals_and_views(build):
    def compute(x):
        values, order = (x * 2).sort()
        total = torch.tensor(1.0).add_(values.tanh().sum())
        return [total, order + 1, (x + 1).unsqueeze_(0).t_() * 3]

    second = torch.randn(9)
    found = replayed(compute, [torch.randn(9)], [second], build)
    torch.testing.assert_close(found, compute(second))


@pytest.mark.parametrize("row", [-1, 3])
def test_an_index_out_of_range_is_an_error(row):
    x = torch.randn(3, 2)
    with pytest.raises(IndexError):
        inputs = [torch.tensor([0])], [torch.tensor([row])]
        replayed(lambda rows: [x.index_select(0, rows)], *inputs, all_in_c)
