"""The model before fine-tuning, and all that is computed from it once and kept on disk."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from peft import LoraConfig
from peft.tuners.lora.corda import preprocess_corda
from transformers import AutoModelForCausalLM, AutoTokenizer

from cl_runner import projection
from cl_runner.basics.files import replacing
from scripts.language_models import measuring
from scripts.language_models.problems import Problem, Row, load_data, padded
from scripts.language_models.texts import digest


def _source_digest(*folders: Path) -> str:
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return digest("".join(file.read_text(encoding="utf-8") for file in files))


GUARD_CODE = _source_digest(Path(projection.__file__).parent)
STUDY_CODE = _source_digest(Path(__file__).parent)


class Original:
    """A problem's pretrained model and its data.

    All seeds of all ways share one set of own samples, and so one state of each guard.

    Args:
        problem: The problem.
        texts: The folder of the public texts.
        python_source: The folder of the Python source.
        cache: A folder for what is computed once. It may be deleted between runs.
    """

    def __init__(self, problem: Problem, texts: Path, python_source: Path, cache: Path) -> None:
        self.problem, self._cache = problem, cache
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.tokenizer = AutoTokenizer.from_pretrained(problem.model)
        self.data = load_data(problem, self.tokenizer, texts, python_source)
        self.texts_digest = digest(repr(self.data))

    def load(self) -> Any:
        """Return a new copy of the model, in float32 and without dropout."""
        model: Any = AutoModelForCausalLM.from_pretrained(self.problem.model, dtype=torch.float32)
        return model.to(self.device).eval()

    def own_rows(self, count: int = 0) -> list[Row]:
        """Return the samples that the guards get, followed by more until there are `count`."""
        rows: list[Row] = []
        seed = 0
        while len(rows) < max(count, 1):
            written = self._cached(f"own-samples-{seed}", partial(self._write, seed))
            rows += [Row(tuple(ids), self._first_written(ids)) for ids in written]
            seed += 1
        return rows

    def _write(self, seed: int) -> list[list[int]]:
        problem = self.problem
        batches = projection.own_samples(
            self.load(), self.tokenizer, problem.own_tokens, length=problem.own_length, seed=seed
        )
        return [ids for batch in batches for ids in batch["input_ids"].tolist()]

    def _first_written(self, ids: list[int]) -> int:
        """Skip a chat template's opening. The model did not write it, and replay would teach it."""
        if not self.tokenizer.chat_template:
            return 1
        text = self.tokenizer.apply_chat_template([{"role": "user", "content": ""}], tokenize=False)
        opening = self.tokenizer.encode(text, add_special_tokens=False)
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(ids, opening, strict=False))
        return max(len(list(shared)), 1)

    def guard_state(self, model: Any, name: str) -> dict[str, Any]:
        """Return the state of a guard that has consolidated the untrained model on own samples."""

        def consolidate() -> dict[str, Any]:
            guard = projection.KFOGD(model)
            guard.consolidate(guard_batches(self.own_rows(), self.device))
            guard.detach()
            return guard.state_dict()

        return self._cached(f"guard-{name}", consolidate)

    def prepare_corda(self, model: Any, config: LoraConfig) -> None:
        """Let CorDA decompose the model's layers by their inputs on the own samples."""

        def run_model() -> None:
            for row in self.own_rows():  # PEFT's hook takes one row at a time.
                measuring.hidden_and_targets(model, [row])

        assert config.corda_config is not None
        path = self._path("corda")
        config.corda_config.cache_file = str(path)
        with FileLock(f"{path}.lock"):
            preprocess_corda(model, config, run_model)

    def wikipedia(self, split: str) -> tuple[float, list[torch.Tensor]]:
        """Return the model's loss and hidden states on Wikipedia text."""
        rows = self.data.wikipedia[split]
        name = f"wikipedia-{digest(repr(rows))}"
        return self._cached(name, lambda: measuring.loss_and_hidden(self.load(), rows))

    def score(self, model: Any, task: str, split: str) -> float:
        """Return a model's recall of the facts, or its loss on a text."""
        measure = measuring.recall if self.problem.is_facts else measuring.text_loss
        return measure(model, self.data.tasks[task][split])

    def score_before(self, task: str, split: str) -> float:
        name = f"score-{digest(repr(self.data.tasks[task][split]))}"
        return self._cached(name, lambda: self.score(self.load(), task, split))

    def answers(self, model: Any, prompts: list[list[int]]) -> list[str]:
        return measuring.ordinary_answers(model, self.tokenizer, prompts)

    def answers_before(self, prompts: list[list[int]]) -> list[str]:
        name = f"answers-{digest(repr(prompts))}"
        return self._cached(name, lambda: self.answers(self.load(), prompts))

    def _cached(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return what `compute` gave. A second process waits for the first, and reads its file."""
        path = self._path(name)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                value = compute()
                with replacing(path) as file:
                    torch.save(value, file)
        return torch.load(path, map_location=self.device, weights_only=True)

    def _path(self, name: str) -> Path:
        problem = self.problem
        settings = problem.model, problem.own_tokens, problem.own_length, problem.rank
        folder = self._cache / digest(repr((settings, GUARD_CODE)))
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{name}.pt"


def guard_batches(rows: list[Row], device: torch.device) -> list[dict[str, torch.Tensor]]:
    batches = (padded(batch, device) for batch in measuring.in_batches(rows, 4))
    return [{key: each[key] for key in ("input_ids", "attention_mask")} for each in batches]
