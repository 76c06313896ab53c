"""One stream of random numbers for each purpose, so that no draw shifts another."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Seeds:
    seed: int

    def of(self, *purpose: str | int) -> int:
        # 32 bits are all that numpy's global generator takes, and all that torch's CPU one uses.
        return int.from_bytes(hashlib.sha256(repr((self.seed, *purpose)).encode()).digest()[:4])

    def generator(self, *purpose: str | int) -> torch.Generator:
        """On the CPU, so that every device draws the same numbers."""
        return torch.Generator().manual_seed(self.of(*purpose))

    def seed_globally(self, *purpose: str | int) -> None:
        """For dropout, initial weights and whatever a method draws without a generator."""
        seed = self.of(*purpose)
        torch.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)


def global_random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    is_cpu = device.type == "cpu"
    return {
        "torch": torch.get_rng_state(),
        # Of any GPU. Stored checkpoints have this key.
        "cuda": None if is_cpu else torch.get_device_module(device).get_rng_state(device),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "python": random.getstate(),
    }


def set_global_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None:
        torch.get_device_module(device).set_rng_state(state["cuda"], device)
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


@contextmanager
def seeded_apart(seeds: Seeds, *purpose: str | int) -> Iterator[None]:
    """For a user's code on the CPU: it draws the same numbers each time, and shifts no others."""
    cpu = torch.device("cpu")
    state, seed = global_random_state(cpu), seeds.of(*purpose)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would reach the GPUs too
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        set_global_random_state(state, cpu)
