"""The contents of a run's result.json.

    format_version    It is 1. Later releases read the files of earlier ones.
    status            "done", or "diverged" if the loss stopped being finite in the task
                      `diverged_in_task`. The metrics are then null.
    overrides, flags  What the command line gave. `flags` is there only if it had --config-dir,
                      --config-name or --config-path.
    split             "test", or "validation" with tune=true.
    average_accuracy, overall_accuracy, forgetting, backward_transfer
                      runs/metrics.py defines these. Each is null if it needs an accuracy that a run
                      with start_from could not measure.
    logit_drift       The root mean square change of an earlier task's scores since it was learned,
                      on up to 200 of its examples, averaged over those tasks. Scores that are not
                      logits, such as those of ncm, have a scale of their own.
    chance            For each task, the accuracy that it gets without looking at its inputs.
    task_confusion    Row i and column j hold the percentage of task i's test examples that end up
                      with a class of task j. It is null unless the tasks have their own classes
                      in one head, and all are measured.
    passed            For each task and layer, the share of a gradient step's length that the
                      projection let pass on one batch at the task's start. Without a projection it
                      is null.
    higher_order      The measurement that higher_order_directions asks for.
    classes, outputs  The labels of each task, and the label of each of the model's outputs.
    earlier_tasks     The number of tasks that were learned before start_from. Lists by task include
                      them, while `seconds` and the sizes in `data` do not.
    test_sizes        The number of scored examples in each task.
    seconds           The time in all, and in each phase.
    state_bytes       The size of what the method carries between tasks, besides the model.
    data              The data's sizes. For a user's data, `overlap` counts the scored examples that
                      are also trained on.
    kept_state, no_state_reason
                      Whether the run wrote state.pt, and if not, why.
    search            If trials=N chose this run: the number of `trials`, their `ranges`, the
                      `chosen` values, and the keys whose values lie `at_edge`.

`method`, `seed`, `parameters`, `stores_raw_data`, `versions`, `commit`, `device` and `threads` hold
what their names say.
"""

from typing import Any

import torch

from cl_runner.experiment import provenance
from cl_runner.experiment.devices import device_name
from cl_runner.experiment.diagnostics import chance_accuracy
from cl_runner.experiment.going_on.chain import Chain
from cl_runner.experiment.progress import Progress
from cl_runner.experiment.settings import Settings
from cl_runner.methods.base import Method
from cl_runner.runs import metrics


def summarize(
    settings: Settings,
    chain: Chain,
    method: Method,
    progress: Progress,
    *,
    test_sizes: list[int],
    diverged: bool,
    higher_order: Any,
) -> dict[str, Any]:
    """Describe a run that has ended. One that diverged has no metrics."""
    matrix, scenario, dataset = progress.matrix, chain.scenario, chain.scenario.source.dataset
    phases = method.setup.loop.stopwatch.read()
    seconds = {"total": sum(phases.values()), **phases}
    passed = [progress.passed.get(index, {}) for index in range(chain.num_tasks)]
    return {
        "status": "diverged" if diverged else "done",
        "diverged_in_task": progress.tasks_done + 1 if diverged else None,
        "higher_order": higher_order,
        "method": settings.method["name"],
        "seed": settings.seed,
        "split": "validation" if settings.tune else "test",
        "average_accuracy": None if diverged else metrics.average_accuracy(matrix),
        "overall_accuracy": None if diverged else metrics.overall_accuracy(matrix, test_sizes),
        "forgetting": None if diverged else metrics.forgetting(matrix),
        "backward_transfer": None if diverged else metrics.backward_transfer(matrix),
        "logit_drift": None if diverged else progress.logit_drift,
        "chance": [chance_accuracy(chain, index) for index in range(chain.num_tasks)],
        "task_confusion": progress.confusion,
        "passed": passed if any(passed) else None,
        "classes": scenario.codec.classes,
        "outputs": scenario.codec.outputs,
        "earlier_tasks": chain.first_new,
        "test_sizes": test_sizes,
        "seconds": {phase: round(value, 3) for phase, value in seconds.items()},
        "state_bytes": method.state_bytes(),
        "parameters": method.num_parameters(),
        "stores_raw_data": method.stores_raw_data,
        "data": {
            "train_examples": len(dataset.train),
            "test_examples": None if settings.tune else len(scenario.evaluation_split),
            "overlap": chain.count_overlap(),
            "num_classes": dataset.num_classes,
            "input_shape": dataset.input_shape,
        },
        "versions": provenance.versions(),
        "commit": provenance.commit(),
        "device": device_name(method.setup.device),
        "threads": torch.get_num_threads(),
    }
