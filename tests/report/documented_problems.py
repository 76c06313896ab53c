"""Say which reference runs each problem and method in the docs' tables stands for.

When a table gains a new name for a problem or a method, add that name here.
"""

from typing import NamedTuple


class Problem(NamedTuple):
    settings: dict  # These are demands, as in the `where` of a file in report/published/.
    item: str = ""  # The names of the published items with this problem start with this.
    row: str = ""

    def where(self, settings):
        return self._replace(settings=self.settings | settings)


def _on(dataset, scenario, others):
    return {"dataset.name": dataset, "scenario.name": scenario, **others}


def split_mnist(depth, width):
    network = {"model.depth": depth, "model.width": width, "train.epochs": 500}
    return Problem(_on("mnist", "task_il", network), "cfogd_fig3", f"depth {depth}, width {width}")


def online_mnist(memory):
    settings = {"scenario.train_per_class": None, "method.buffer_size": [memory, None]}
    return Problem(_on("mnist", "online", settings), "aop_table3", f"MNIST, B={memory}")


def intents(scenario):
    return Problem(_on("table", scenario, {"model.name": "transformer"}))


def _class_il(dataset, classes_per_task, epochs, row):
    settings = {"scenario.classes_per_task": classes_per_task, "train.epochs": epochs}
    return Problem(_on(dataset, "class_il", settings), "aop", row)


def _rotated(memory):
    settings = _on("mnist", "rotated", {"method.buffer_size": [memory, None]})
    return Problem(settings, "rotated_mnist", f"B={memory}")


_SPLIT_MNIST = Problem(
    split_mnist(4, 100).settings | {"method.solver": ["symmetric", None]},
    "cfogd_table5",
    "Split MNIST",
)
_PERMUTED = Problem(
    _on("mnist", "permuted", {"scenario.num_tasks": 15, "train.epochs": 500}),
    "cfogd_table5",
    "Permuted MNIST",
)
_SPLIT_CIFAR = Problem(
    _on("cifar100", "task_il", {"model.name": "lenet", "train.epochs": 500}),
    "cfogd_table5",
    "Split CIFAR-100",
)
_LEARNING_CONVOLUTIONS = _SPLIT_CIFAR.where(
    {"model.freeze_convolutions": False, "train.epochs": 50, "method.tolerance": 0.03}
)
_GPM_PERMUTED = Problem(
    _on("mnist", "permuted", {"scenario.num_tasks": 10}), "gpm_permuted", "Permuted MNIST"
)
_GPM_CIFAR = Problem(
    _on("cifar100", "task_il", {"model.name": "alexnet"}), "gpm_cifar100", "Split CIFAR-100"
)
_MNIST_5 = _class_il("mnist", 2, 20, "MNIST, 5 tasks")
_MNIST_10 = _class_il("mnist", 1, 20, "MNIST, 10 tasks")
_CIFAR_5 = _class_il("cifar10", 2, 25, "CIFAR-10, 5 tasks")
_CIFAR_10 = _class_il("cifar10", 1, 25, "CIFAR-10, 10 tasks")

PROBLEMS = {
    "Split MNIST": _SPLIT_MNIST,
    "Split MNIST, 4×100": _SPLIT_MNIST,
    "Split MNIST, 6×20": split_mnist(6, 20),
    "Permuted MNIST": _PERMUTED,
    "Split CIFAR-100": _SPLIT_CIFAR,
    "Split CIFAR-100, with learning convolutions": _LEARNING_CONVOLUTIONS,
    "The same, with `tolerance=3`": _LEARNING_CONVOLUTIONS.where({"method.tolerance": 3}),
    "GPM's Permuted MNIST": _GPM_PERMUTED,
    "GPM's Split CIFAR-100, 20 of up to 200 epochs": _GPM_CIFAR,
    "Rotated MNIST": _rotated(200),
    "Rotated MNIST, memory of 200": _rotated(200),
    "Rotated MNIST, memory of 500": _rotated(500),
    "MNIST, online": online_mnist(100),
    "Memory of 100": online_mnist(100).where({"model.width": 400}),
    "500": online_mnist(500).where({"model.width": 400}),
    "1,000": online_mnist(1000).where({"model.width": 400}),
    "MNIST, 5 tasks": _MNIST_5,
    "5 tasks": _MNIST_5,
    "MNIST, 10 tasks": _MNIST_10,
    "MNIST, one class a task": _MNIST_10,
    "10 tasks, untuned": _MNIST_10,
    "CIFAR-10, 5 tasks, 25 of 100 epochs, a network each": _CIFAR_5,
    "CIFAR-10, one class a task": _CIFAR_10,
    "CIFAR-10, 10 tasks": _class_il("cifar10", 1, 100, "CIFAR-10, 10 tasks"),
    "CIFAR-100, 100 tasks": _class_il("cifar100", 1, 100, "CIFAR-100, 100 tasks"),
    "EMNIST stand-in, 47 tasks": _class_il("emnist", 1, 100, "EMNIST-47, 47 tasks"),
    "CIFAR-10, 10 tasks, 25 of 100 epochs, both on `aop_cnn`": _CIFAR_10,
    "CIFAR-100, 100 tasks, 25 of 100 epochs": _class_il("cifar100", 1, 25, "CIFAR-100, 100 tasks"),
}

# The keys are the words that follow a method's name, as in "`cf_ogd`, Adam".
VARIANTS = {
    "": {},
    "running sums": {"method.running_sums": True},
    "one-sided": {"method.solver": "power"},
    "Adam": {"method.solver": "adam"},
    "Eq. 10 and 11": {"method.alpha": 1, "method.alpha_rule": "eq10", "method.timing": "eq11"},
    "its code's rule": {"method.alpha": 1, "method.alpha_rule": "released"},
    "8,000 features": {"method.num_features": 8000},
    "patches": {"model.name": "patches"},
    "memory of 500": {"method.buffer_size": 500},
}

_TUNED = ("`kf_ogd`", "`lwf`", "`gpm`")


def added_labels(problem, method):
    """List the labels that a row must have in the docs, even if the report does not give them."""
    if problem.startswith(("Split MNIST,", "Permuted MNIST")) and method in _TUNED:
        return ["tuned on this problem"]
    if problem == "Split CIFAR-100":
        return ["frozen BatchNorm", *(["shows no lead"] if method == "`kf_ogd`" else [])]
    return ["departs from its authors' code"] if method == "`trgp`" else []
