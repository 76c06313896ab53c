from pathlib import Path

import pytest
from omegaconf import OmegaConf

from cl_runner.data import DatasetConfig
from cl_runner.data.config import NAMES, USERS_OWN
from cl_runner.errors import UserError

CONF = Path(__file__).parents[2] / "conf" / "dataset"


def test_every_data_set_has_a_config_file_that_fits_the_schema():
    assert {file.stem for file in CONF.glob("*.yaml")} == set(NAMES)
    for name in NAMES:
        settings = OmegaConf.to_container(OmegaConf.load(CONF / f"{name}.yaml"))
        path = "somewhere" if name in USERS_OWN else None
        assert DatasetConfig(**settings, path=path).name == name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "mnsit"}, "dataset.name=mnsit is not one of .*mnist"),
        ({"name": "arrays"}, "needs dataset.path"),
        ({"name": "mnist", "path": "x.npz"}, "dataset.path is for"),
        ({"name": "cifar10_features"}, "dataset.backbone"),
        ({"pad_to": 0}, "dataset.pad_to"),
        ({"pad_to": 32, "backbone": "resnet18"}, "dataset.pad_to"),
        ({"image_size": 64}, "dataset.image_size is for"),
        ({"image_size": 8, "backbone": "resnet18"}, "dataset.image_size .* at least 32"),
        ({"channels_last": True}, "dataset.channels_last"),
        ({"test_fraction": 20}, "dataset.test_fraction"),
        ({"white": 0}, "dataset.white"),
        ({"precision": "bfloat16"}, "dataset.precision is only for"),
        ({"name": "mine", "_target_": "a.b", "path": "x"}, "dataset.path does not reach a.b"),
        ({"mean": []}, "dataset.mean"),
        ({"mean": [float("nan")]}, "dataset.mean"),
        ({"std": [0.0]}, "dataset.std"),
    ],
)
def test_impossible_settings_name_their_key(settings, message):
    with pytest.raises(UserError, match=message):
        DatasetConfig(**settings)
