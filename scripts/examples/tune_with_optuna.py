"""Tunes EWC with Optuna on the validation split, and tests the best setting alone.

python scripts/examples/tune_with_optuna.py [KEY=VALUE ...]
"""

import sys

import optuna
import pandas as pd

import cl_runner


def tune(*overrides: str, trials: int = 20) -> pd.DataFrame:
    def words(values: dict[str, float]) -> list[str]:
        return ["method=ewc", *overrides, *(f"{key}={value}" for key, value in values.items())]

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_float("train.lr", 1e-3, 0.3, log=True)
        trial.suggest_float("ewc.strength", 1, 1e4, log=True)
        runs = cl_runner.run(*words(trial.params), "tune=true")
        return runs["average_accuracy"].astype(float).fillna(0).mean()  # 0 if it diverged

    # With a seeded sampler a second start proposes the same trials, and skips the finished ones.
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    return cl_runner.run(*words(study.best_params), "seed=0,1,2")


if __name__ == "__main__":
    print(tune(*sys.argv[1:])[["seed", "train.lr", "method.strength", "average_accuracy"]])
