"""Tiny versions of the files and variables that the pages leave to their reader."""

import shutil
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from tests.devices import sources
from tests.support import ROOT


def write_files(page):
    """Write each file that the text `page` names into the current folder.

    A model goes in a folder with its name on the Hub, which the libraries then take in its place.
    """
    writers = {
        "scripts/examples": partial(shutil.copytree, ROOT / "scripts/examples"),
        "outputs/reference": _one_pack,
        "mine.csv": _table,
        "texts.csv": _texts,
        "photos": partial(_photos, classes="abcd"),
        "new_photos": partial(_photos, classes="ef"),
        "photo.jpg": _photo,
        "timm/resnet18.a1_in1k": _image_model,
        "sentence-transformers/all-MiniLM-L6-v2": _text_encoder,
        "distilbert/distilgpt2": _language_model,
        "textwrap.py": _new_text,
    }
    for name, write in writers.items():
        if name in page:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            write(Path(name))


def _one_pack(folder):
    folder.mkdir()
    shutil.copy(ROOT / "outputs/reference/cfogd_table2.runs.jsonl", folder)


def _table(path):
    rows = np.arange(120)
    sizes = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["girth", "age"])
    sizes.assign(species=rows % 4, site=rows % 3).to_csv(path, index=False)


def _texts(path):
    texts = [f"w{row % 4} " * (1 + row // 4) for row in range(40)]
    pd.DataFrame({"text": texts, "label": np.arange(40) % 4}).to_csv(path, index=False)


def _photo(path):
    Image.fromarray(torch.randint(256, (16, 16, 3), dtype=torch.uint8).numpy()).save(path)


def _photos(folder, classes):
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(15):
            _photo(folder / name / f"{number}.jpg")


def _image_model(folder):
    sources._timm(folder.parent).rename(folder)


def _text_encoder(folder):
    sources._transformer(folder.parent).rename(folder)


def _language_model(folder):
    from tests.projection import language_models as tiny  # transformers is slow to import.

    for part in (tiny.untrained(), tiny.tokenizer()):
        part.save_pretrained(folder)


def _new_text(path):
    path.write_text("w20 w21 w22 " * 250)


def classifier():
    """Return the variables of a reader who has a classifier and a training loop."""

    def train(model, optimizer, loader):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    model = nn.Sequential(OrderedDict(fc1=nn.Linear(8, 16), relu=nn.ReLU(), fc2=nn.Linear(16, 4)))
    old, new = ([(torch.randn(12, 8), torch.randint(4, (12,))) for _ in range(3)] for _ in "12")
    return {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), 0.1),
        "train": train,
        "tasks": [old, new],
        "old_batches": old,
        "new_batches": new,
    }


def language_model():
    """Return the variables of a reader who has a language model, and has trained a copy once."""
    from cl_runner.integrations import GuardCallback
    from tests import test_integrations as shared
    from tests.projection import language_models as tiny

    model, copy = tiny.untrained(), tiny.untrained()
    callback = GuardCallback(samples=[{"input_ids": tiny.text(tiny.OLD, 4)}])
    trainer = shared.trainer_of(copy, callback, max_steps=1)
    trainer.train()
    return {
        "model": model,
        "tokenizer": tiny.tokenizer(),
        "optimizer": torch.optim.AdamW(model.parameters()),
        "args": trainer.args,
        "data": trainer.train_dataset,
        "my_batches": [{"input_ids": tiny.text(tiny.OLD, 4)}],
        "trainer": trainer,
        "callback": callback,
        "Trainer": type(trainer),
    }
