"""The benchmark's tables. Each section gives the rows of one, in Markdown cells."""

import platform
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cl_runner import runs
from cl_runner.data.loading import SAMPLE_FILE
from cl_runner.projection.capacity import show_bytes
from cl_runner.projection.span.cf_ogd import SOLVERS
from scripts.timing import guarded, others, ours
from scripts.timing.language_model import language_model
from scripts.timing.patches import patches

Table = Iterator[Sequence[str]]

STEPS_IN_TABLE_2 = 155_000


def machine() -> str:
    about = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", about.read_text()) if about.exists() else []
    return f"{names[0] if names else platform.processor()}, one thread, torch {torch.__version__}"


def shown(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def heading(*names: str) -> Table:
    yield names
    yield ["---"] * len(names)


def compared(work: str, time: float, name: str, other: float | None, target: float | None) -> Table:
    if other is None:
        yield work, shown(time), name, "not installed", "", ""
        return
    verdict = (
        "" if target is None else f"{target:g}, {'met' if other / time >= target else 'missed'}"
    )
    digits = 2 if other / time < 1.5 else 1
    yield work, shown(time), name, shown(other), f"{other / time:.{digits}f}", verdict


def _comparisons() -> Table:
    return heading("Work", "cl_runner", "Compared with", "Its time", "Times faster", "Target")


def _split(method: str, epochs: int = 20) -> str:
    """The network and batch of the CF-OGD paper, with enough steps for the runner to compile."""
    return f"protocol=cfogd dataset=mnist_sample dataset.pad_to=32 train.epochs={epochs} {method}"


def plain_steps() -> Table:
    yield from _comparisons()
    sgd, bare = ours.step(_split("method=sgd", 100), task=2), others.bare_step()
    yield from compared("`sgd` step", sgd, "bare loop", bare, 1.6)
    yield from compared("`sgd` step", sgd, "Avalanche", others.avalanche_step("sgd"), 5)
    traced = ours.step(_split("method=sgd execution=traced", 50), task=2)
    yield from compared("`sgd` step, no compiler", traced, "bare loop", bare, None)
    for method in ("sgd", "kf_ogd"):
        small = f"method={method} model.width=20"
        time, traced = (
            ours.step(_split(f"{small} execution={execution}", 100), task=2)
            for execution in ("compiled", "traced")
        )
        yield from compared(f"`{method}` step at 4×20", time, "no compiler", traced, None)
    for method in ("ewc method.fisher=per_sample", "agem", "er method.replay_size=32"):
        name, time = method.split()[0], ours.step(_split(f"method={method}", 50), task=2)
        yield from compared(f"`{name}` step", time, "Avalanche", others.avalanche_step(name), 3)


def projected_steps() -> Table:
    yield from _comparisons()
    dense = others.dense_products(400)
    for method, target in (("ogd", 8), ("pca_ogd", 3), ("cf_ogd method.iterations=1", 3)):
        time = ours.step(_split(f"method={method} method.project_every=1"), task=5)
        work = f"Exact `{method.split()[0]}` step, 400 directions"
        yield from compared(work, time, "two dense products", dense, target)


def basis() -> Table:
    yield from _comparisons()
    plain, bare = others.basis_iteration(100), others.bare_step()
    for solver in SOLVERS:
        method = f"method=cf_ogd method.solver={solver} method.iterations=11"
        time = ours.loops(_split(method, epochs=1), task=1)["basis"]
        work = f"CF iteration, `{solver}`, 100 directions"
        yield from compared(work, time, "Algorithm 1, in a loop", plain, None)
        yield from compared(work, time, "250 bare steps", 250 * bare, 1)


def aop_steps() -> Table:
    yield from _comparisons()
    aop = "method=aop method.alpha_rule=released train.lr=0.001"
    time = ours.step(f"{aop} scenario=online execution=compiled train.batch_size=10", task=2)
    yield from compared("Online `aop` step", time, "dense G·P", others.dense_online_aop(), 15)
    with tempfile.TemporaryDirectory() as folder:
        x, y = torch.rand(768, 3, 32, 32), torch.arange(768) % 2
        torch.save({"train": (x, y), "test": (x[:2], y[:2])}, Path(folder, "noise.pt"))
        data = f"dataset=arrays dataset.path={folder}/noise.pt train.epochs=1 execution=traced"
        time = ours.step(f"{aop} {data} scenario=class_il model=aop_cnn", task=1)
    yield from compared(
        "CNN `aop` step", time, "dense, patch by patch", others.dense_cnn_aop(), 2.5
    )


def recipe_step(steps: int = 16, width: int = 64) -> Table:
    """`sgd` with AdamW and crop_flip, on ResNet-18 and batches of 32 images of CIFAR's size."""
    yield from _comparisons()
    with tempfile.TemporaryDirectory() as folder:
        x, y = torch.rand(steps * others.BATCH_SIZE, 3, 32, 32), torch.arange(10).repeat(4 * steps)
        torch.save({"train": (x, y[: len(x)]), "test": (x[:10], y[:10])}, Path(folder, "noise.pt"))
        words = (
            f"dataset=arrays dataset.path={folder}/noise.pt scenario=class_il "
            f"scenario.classes_per_task=10 method=sgd model=resnet18 model.width={width} "
            f"optimizer=adamw augment=crop_flip train.epochs=1 train.batch_size={others.BATCH_SIZE}"
        )
        time = ours.step(words, task=1)
    work = "ResNet-18 step, AdamW and `crop_flip`"
    yield from compared(work, time, "bare loop", others.bare_recipe_step(steps, width), 0.953)
    yield from compared(work, time, "Avalanche", others.avalanche_recipe_step(steps, width), 1)


def repeated_sweep() -> Table:
    yield from _comparisons()
    yield from compared("A finished run, met again", ours.finished_run(), "the limit", 0.2, 1)


def whole_run() -> Table:
    """On real MNIST, which is downloaded if it is not in `data_dir`."""
    yield from _comparisons()
    limit = 2.5 * STEPS_IN_TABLE_2 * others.bare_step()
    with tempfile.TemporaryDirectory() as folder:
        words = "experiment=cfogd_table2", "method=cf_ogd", "seed=0"
        time, peak = ours.command(*words, output_dir=folder)
        (result,) = Path(folder).glob(f"*/{runs.RESULT}")
        accuracy = runs.RunFolder(result.parent).read_result()["average_accuracy"]
    work = f"A `cf_ogd` run of Table 2 ({accuracy:.2f}%, {show_bytes(peak)})"
    yield from compared(work, time, "2.5 × 155,000 bare steps", limit, 1)


def kf_ogd() -> Table:
    """Its whole run is on real MNIST, like `whole_run`."""

    def row(work: str, found: str, value: float, limit: float, unit: str) -> Sequence[str]:
        verdict = "met" if value <= limit else "missed"
        return work, found, f"{value:.2f}{unit}", f"{limit:g}{unit}, {verdict}"

    yield from heading("`kf_ogd`", "Measured", "Figure", "Limit")
    sgd, step = (ours.step(_split(f"method={name}", 100), task=2) for name in ("sgd", "kf_ogd"))
    yield row("Step, over our `sgd` step", f"{shown(step)}, {shown(sgd)}", step / sgd, 2, "×")

    bare = STEPS_IN_TABLE_2 * others.bare_step()
    time, result = ours.one_run("protocol=cfogd method=kf_ogd")
    work = f"A run of Table 2 ({result['average_accuracy']:.2f}%), over 155,000 bare steps"
    yield row(work, f"{shown(time)}, {shown(bare)}", time / bare, 0.6, "×")
    yield row("A consolidation in it", "mean of 4", result["seconds"]["basis"] / 4, 2, " s")
    yield row("Its state", "after 4 tasks", result["state_bytes"] / 1e6, 10, " MB")

    job = "method=kf_ogd scenario=permuted scenario.train_per_class=100 execution=traced"
    results = [ours.one_run(f"{job} scenario.num_tasks={count}")[1] for count in (50, 5)]
    many, few = (each["seconds"]["train"] + each["seconds"]["basis"] for each in results)
    # The last task is not consolidated, so 50 tasks have 49/4 times the consolidations of 5.
    yield row("Learning 50 tasks, over 5", f"{shown(many)}, {shown(few)}", many / few, 12.25, "×")
    many, few = (each["state_bytes"] for each in results)
    yield row("Their states", f"{show_bytes(many)}, {show_bytes(few)}", many / few, 1, "×")

    for name, problem, count in (
        ("MiniLM, AdamW", guarded.minilm, 5),
        ("ResNet-18, momentum", partial(guarded.resnet18, keeps_resolution=False), 5),
        ("ResNet-18 with CIFAR's first layer", partial(guarded.resnet18, keeps_resolution=True), 2),
    ):
        step, plain, size = guarded.steps(problem(), count)
        work = f"{name}: a guarded step ({show_bytes(size)}), over a plain one"
        yield row(work, f"{shown(step)}, {shown(plain)}", step / plain, 1.4, "×")


def scaling() -> Table:
    """Permuted digits at 14×14 pixels and a 4×20 network, so that the tenfold jobs stay short."""
    yield from heading("Method", "Job", "Time", "Peak memory")
    usual = {"scenario.train_per_class": 200, "scenario.num_tasks": 5, "method.num_directions": 100}
    with tempfile.TemporaryDirectory() as folder, np.load(SAMPLE_FILE) as sample:
        x, y = sample["x_train"][:, ::2, ::2].repeat(4, 0), sample["y_train"].repeat(4)
        np.savez(f"{folder}/digits.npz", x_train=x, y_train=y, x_test=x[::40], y_test=y[::40])
        job = f"dataset=arrays dataset.path={folder}/digits.npz scenario=permuted model.width=20"
        job += " keep_state=false"
        for method, keys in (("cf_ogd method.iterations=3", 3), ("aop", 2)):
            sizes = dict(list(usual.items())[:keys])
            for grown in (None, *sizes):
                words = [f"{key}={n * (10 if key == grown else 1)}" for key, n in sizes.items()]
                words += f"method={method} {job} train.epochs=4 execution=traced".split()
                time, peak = ours.command(*words, output_dir=folder)
                name = f"`{grown}={10 * sizes[grown]}`" if grown else "usual"
                yield f"`{method.split()[0]}`", name, shown(time), show_bytes(peak)


def cuda_graphs() -> Table:
    yield from _comparisons()
    for method in ("sgd", "ogd", "aop"):
        graph, eager = (
            ours.step(_split(f"method={method} execution={execution}"), 2, "cuda")
            for execution in ("cuda_graph", "eager")
        )
        yield from compared(f"`{method}` step as a CUDA graph", graph, "eager", eager, 5)


SECTIONS: dict[str, Callable[[], Table]] = {
    section.__name__: section
    for section in (
        *(plain_steps, projected_steps, basis, aop_steps, repeated_sweep, whole_run, scaling),
        kf_ogd,
        language_model,
        recipe_step,
        patches,
        *([cuda_graphs] if torch.cuda.is_available() else []),
    )
}
