"""The three problems: which model learns which rows of tokens, and on which it is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scripts.language_models import facts, texts

SPLITS = ("validation", "test")
IGNORED = -100


@dataclass(frozen=True)
class Problem:
    """A model, and the tasks that it learns one after another.

    Args:
        name: The name of the problem, and of its file of records.
        model: The model's name on the Hugging Face Hub.
        tasks: Some of "code", "shakespeare" and "bank", or "facts" alone.
        steps: The optimizer's steps on each task.
        batch_size: The task's rows in each step.
        held_out_rows: The rows on which a task is measured, in each split.
        slack: How far below the best run's learning still counts as learning as much.
        seconds: A rough cost of a plain run on one core, for estimates before any has finished.
        length: The tokens in a row of text.
        wikipedia_rows: The rows on which forgetting is measured, in each split.
        own_tokens: The tokens that the model writes for a guard to consolidate on.
        own_length: The tokens in each of those samples.
        consolidated_rows: The rows of a task that a guard consolidates on, if another follows.
        rank: The rank of LoRA and CorDA.
    """

    name: str
    model: str
    tasks: tuple[str, ...]
    steps: int
    batch_size: int
    held_out_rows: int
    slack: float
    seconds: float
    length: int = 64
    wikipedia_rows: int = 160  # A row's first token is not predicted, so these are 10,080 tokens.
    own_tokens: int = 8192
    own_length: int = 64
    consolidated_rows: int = 64
    rank: int = 16

    @property
    def is_facts(self) -> bool:
        return self.tasks == ("facts",)

    @property
    def forgetting(self) -> str:
        """The figure that the problem's goal is about."""
        return "forgot_earlier" if len(self.tasks) > 1 else "forgot"


PROBLEMS = (
    Problem(
        "python",
        "distilbert/distilgpt2",
        tasks=("code",),
        steps=196,  # 50,176 tokens
        batch_size=4,
        held_out_rows=160,
        slack=0.03,
        seconds=300,
    ),
    Problem(
        "facts",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        tasks=("facts",),
        steps=100,  # four passes over three wordings of 100 facts
        batch_size=12,
        held_out_rows=200,
        slack=0.05,
        seconds=270,
    ),
    Problem(
        "sequence",
        "distilbert/distilgpt2",
        tasks=("code", "shakespeare", "bank"),
        steps=32,  # 8,192 tokens of each kind
        batch_size=4,
        held_out_rows=48,
        slack=0.03,
        seconds=180,
    ),
)


class Row(NamedTuple):
    """A sequence of tokens, of which those from `first_scored` on count in the loss."""

    ids: tuple[int, ...]
    first_scored: int = 1


class Data(NamedTuple):
    """A problem's rows. `tasks` is indexed by task and then by part, and `wikipedia` by split."""

    tasks: dict[str, dict[str, list[Row]]]
    wikipedia: dict[str, list[Row]]
    ordinary_prompts: list[list[int]]


def load_data(problem: Problem, tokenizer: Any, folder: Path, python_folder: Path) -> Data:
    """Return the problem's rows, which depend on no seed."""
    counts = dict.fromkeys(SPLITS, problem.held_out_rows)
    counts["train"] = problem.steps * problem.batch_size
    readers = {
        "code": lambda: texts.python_source(python_folder),
        "shakespeare": lambda: texts.shakespeare(folder),
        "bank": lambda: texts.bank_queries(folder),
    }
    wikipedia = {
        split: _text_rows(tokenizer, passages, problem.length, problem.wikipedia_rows)
        for split, passages in texts.wikipedia(folder).items()
    }
    if problem.is_facts:
        rows = {part: _fact_rows(tokenizer, part) for part in counts}
        rows |= {split: _spread(rows[split], counts[split]) for split in SPLITS}
        prompts = [_prompt(tokenizer, question) for question in facts.ORDINARY_QUESTIONS]
        return Data({"facts": rows}, wikipedia, prompts)
    tasks = {
        task: {
            part: _text_rows(tokenizer, documents, problem.length, counts[part])
            for part, documents in readers[task]().items()
        }
        for task in problem.tasks
    }
    return Data(tasks, wikipedia, [])


def padded(rows: Sequence[Row], device: torch.device) -> dict[str, Tensor]:
    """Return the rows as one batch, padded on the right."""
    ids = torch.zeros(len(rows), max(len(row.ids) for row in rows), dtype=torch.long)
    mask, labels = torch.zeros_like(ids), torch.full_like(ids, IGNORED)
    for index, row in enumerate(rows):
        end = len(row.ids)
        ids[index, :end], mask[index, :end] = torch.tensor(row.ids), 1
        labels[index, row.first_scored : end] = ids[index, row.first_scored : end]
    batch = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return {name: each.to(device) for name, each in batch.items()}


def chat_prompts(tokenizer: Any) -> list[list[int]]:
    """Return the ordinary questions as users ask them, after the template's own system turn."""
    chats = [[{"role": "user", "content": question}] for question in facts.ORDINARY_QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    return [tokenizer.encode(text, add_special_tokens=False) for text in prompts]


def _text_rows(tokenizer: Any, documents: list[str], length: int, count: int) -> list[Row]:
    """Cut each document into rows that do not overlap, and take `count` from all over them."""
    rows = [
        Row(tuple(ids[start : start + length]))
        for ids in tokenizer(documents, add_special_tokens=False, verbose=False)["input_ids"]
        for start in range(0, len(ids) - length + 1, length)
    ]
    return _spread(rows, count)


def _spread(rows: list[Row], count: int) -> list[Row]:
    if len(rows) < count:
        raise texts.WrongInput(f"A text gives {len(rows)} rows, and the study needs {count}.")
    return [rows[index * len(rows) // count] for index in range(count)]


def _fact_rows(tokenizer: Any, part: str) -> list[Row]:
    """Return a row for each question, in which only the answer and the end of the turn count."""
    rows = []
    for wordings in facts.questions(part):
        for question, answer in wordings:
            prompt = _prompt(tokenizer, question)
            reply = tokenizer.encode(answer, add_special_tokens=False)
            rows.append(Row((*prompt, *reply, tokenizer.eos_token_id), len(prompt)))
    return rows


def _prompt(tokenizer: Any, question: str) -> list[int]:
    """Return the question as a chat without a system turn, which would double a step's cost."""
    system = [{"role": "system", "content": ""}]
    chat = [*system, {"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    text = text.removeprefix(tokenizer.apply_chat_template(system, tokenize=False))
    return tokenizer.encode(text, add_special_tokens=False)
