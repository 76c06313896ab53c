import pytest

from tests.methods import cases_batch, cases_online, contract
from tests.support import ROOT, needs_compiler, run

SMALL = ["model.depth=2", "model.width=32"]
# At the default rate, fine-tuning forgets too little with a head a task to be told from a method.
TASKS = ["scenario=task_il", "train.epochs=4", "train.lr=0.2", *SMALL]
ONLINE = ["scenario=online", *SMALL]
CLASSES = ["scenario=class_il", "train.epochs=4", "train.batch_size=20", *SMALL]

# Settings that make each method quick on the `digits` data, and let it show that it remembers.
CASES = {
    "sgd": TASKS,
    "joint": CLASSES,
    "ogd": [*TASKS, "method.num_directions=20"],
    "pca_ogd": [*TASKS, "method.num_directions=20", "train.lr=0.15", "train.momentum=0.5"],
    "cf_ogd": [*TASKS, "method.num_directions=10", "method.iterations=6"],
    "cf_ogd method.solver=adam method.project_every=5": [
        *TASKS,
        "method.num_directions=10",
        "method.iterations=60",
        "method.solver_lr=0.003",
        # The paper's penalties leave the directions random after so few iterations.
        "method.length_penalty=10",
        "method.orthogonality_penalty=10",
    ],
    "ewc": [*TASKS, "method.strength=30"],
    "ewc method.fisher=batch_mean method.strength=0.5": TASKS,
    "owm": [*CLASSES, "train.lr=0.1"],
    "aop": [*ONLINE, "train.lr=0.01"],
    "aop method.timing=eq11": TASKS,
    "gpm": TASKS,
    "kf_ogd": TASKS,
    "kf_ogd scenario=class_il train.epochs=10": CLASSES,
    "kf_ogd method.hard=true method.rank=20": TASKS,
    "sgp": TASKS,
    "trgp": TASKS,
    "adam_nscl": [*TASKS, "train.lr=0.05"],
    "inflora": TASKS,
    "si": [*TASKS, "method.strength=5", "method.damping=0.1"],
    "ncm": ["scenario=class_il"],
    "rls": [*CLASSES, "method.num_features=200"],
    **cases_online.CASES,
    **cases_batch.CASES,
}


def test_every_method_has_a_case():
    names = {case.partition(" ")[0] for case in CASES}
    assert names == {file.stem for file in (ROOT / "conf" / "method").glob("*.yaml")}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_contract(case, digits, tmp_path, monkeypatch, caplog):
    overrides = [*digits, *CASES[case], *f"method={case}".split()]
    contract.check(overrides, tmp_path, monkeypatch, caplog)


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("case", ["ogd", "er"])
def test_compiled_run_resumes_exactly(case, digits, tmp_path, monkeypatch, caplog):
    overrides = [*digits, *CASES[case], f"method={case}", "scenario.num_tasks=2"]
    overrides.append("execution=compiled")
    straight = run(tmp_path / "straight", *overrides)
    contract.assert_resumes_exactly(straight, overrides, tmp_path, monkeypatch, caplog)
