"""The settings of a data set: the `dataset.` keys of the command line."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cl_runner.basics.ranges import Count, OpenShare, Positive, Range
from cl_runner.errors import UserError

SAMPLE = "mnist_sample"
# The data sets that torchvision downloads, and the number of classes in each.
DOWNLOADED = {"mnist": 10, "fashion_mnist": 10, "emnist": 47, "cifar10": 10, "cifar100": 100}
FEATURES = ("cifar10_features", "cifar100_features")
# The formats of a user's own data, and what dataset.path must be for each.
USERS_OWN = {
    "arrays": "an .npz or .pt file",
    "folder": "a folder with a subfolder for each class",
    "table": "a CSV, TSV or Parquet file, or a folder with train.csv and test.csv",
}
TASK_FOLDERS = "folders"  # the value of dataset.task that takes the tasks from folders
NAMES = (SAMPLE, *DOWNLOADED, *FEATURES, *USERS_OWN)

# Most backbones shrink their input 32-fold.
SMALLEST_BACKBONE_INPUT = 32
# A tokenizer adds special tokens at both ends of a text.
TokenCount = Annotated[int, Range("a whole number of 4 or more", lambda value: value >= 4)]


@dataclass
class DatasetConfig:
    """Says which data to load, and how to turn them into the model's inputs.

    The command line checks each value against its annotation. The constructor checks that the
    settings fit together.

    Args:
        name: A built-in data set, or `arrays`, `folder` or `table` for your own files.
        _target_: A function of your own that returns the data, as `FILE.FUNCTION`. It gets the
            `dataset.` keys that are not listed here as its arguments. It returns a dict with the
            keys of an array file, a torch `Dataset` of (x, y), or a pair (train, test) of those.
            Inputs may be PIL images or `Path`s. It must return the same data at every call, so
            the global random generators are seeded alike for every run.
        path: The file or folder to read, for `arrays`, `folder` and `table`.
        label: The table's column of classes. Null takes the column named `label`.
        text: The table's column of texts, which are then the only input. Null takes the column
            named `text`, if there is one.
        task: The column or array that gives each example's task, or `folders` for images in a
            folder per task. Null takes the column or array named `task`, if there is one.
        split: The table's column that says `train`, `test` or `val` in each row. Null takes the
            column named `split`, if there is one.
        ignore: Columns to leave out. For arrays, `[task]` leaves out the array of tasks.
        keep: Columns to use as features even if they seem to give the label away.
        categories: Columns to one-hot encode even if they hold numbers. Naming the label column
            here makes a label such as `N/A` a class.
        decimal: The decimal mark of a table's numbers. Setting it also allows thousands
            separators. Null infers the mark of each column from its cells.
        quoted: True if double quotes enclose a table's cells, and false if they are plain text.
            Null infers it, and stops if the file can be read both ways.
        tokenizer: The Hugging Face name or the folder of a tokenizer for texts. Null takes that
            of `model=transformer`, and gives other models a hashed bag of words.
        max_tokens: The length at which tokenized texts are cut. Null means 128, or the
            tokenizer's own limit if that is lower.
        pad_to: The side to which images are padded with black, before they are normalised.
        normalize: True subtracts `mean` from the inputs and divides them by `std`. False leaves
            pixels in [0, 1] and features as they are.
        mean: One mean for all inputs, or one for each channel or feature. Null measures it.
            With a backbone, `mean` and `std` are always measured on its features.
        std: The standard deviation, in the same form as `mean`. Null measures it.
        statistics: The examples on which `mean` and `std` are measured. `trained_tasks` takes all
            that the run trains on, `first_task` those of its first task, and `all_tasks` the whole
            training set, including validation examples. Under `first_task`, an input that barely
            varies in the first task can become huge in a later one.
        white: The stored pixel value that means white, such as 4095 for 12-bit images. Null infers
            it from the training data.
        backbone: The name of a pretrained timm model, or `hf-hub:OWNER/MODEL` or
            `local-dir:FOLDER`. Each image is resized and cropped as timm does for evaluation, and
            replaced by the features that this frozen model computes for it.
        precision: The floating-point type in which the backbone computes.
        image_size: The side to which images are resized, for a folder or a backbone. Null takes the
            backbone's own size, or else keeps the images' size if they all have the same.
        max_image_size: The largest side that is chosen for images of mixed sizes when `image_size`
            is null. Null means 64, or the model's input size for `model=timm`.
        stream: True decodes image files a batch at a time, and false holds them all in memory.
            Null streams them if they are large.
        channels_last: True if an array of images is (N, H, W, C), and false if it is (N, C, H, W).
            Null infers it from the shape.
        test_fraction: The share of each class that is held out for testing if the data have no
            test set.

    Example:
        >>> config = DatasetConfig(name="table", path="plants.csv", label="species")
        >>> config.test_fraction
        0.2
    """

    name: str = SAMPLE
    _target_: str | None = None
    path: str | None = None
    label: str | int | None = None
    text: str | int | None = None
    task: str | int | None = None
    split: str | int | None = None
    ignore: list[str | int] | None = None
    keep: list[str | int] | None = None
    categories: list[str | int] | None = None
    decimal: Literal["point", "comma"] | None = None
    quoted: bool | None = None
    tokenizer: str | None = None
    max_tokens: TokenCount | None = None
    pad_to: Count | None = None
    normalize: bool = True
    mean: list[float] | None = None
    std: list[Positive] | None = None
    statistics: Literal["trained_tasks", "first_task", "all_tasks"] = "trained_tasks"
    white: Positive | None = None
    backbone: str | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    image_size: Count | None = None
    max_image_size: Count | None = None
    stream: bool | None = None
    channels_last: bool | None = None
    test_fraction: OpenShare = 0.2

    def __post_init__(self) -> None:
        if self._target_ is None:
            self._check_name()
        elif self.path is not None:
            raise UserError(
                f"dataset.path is not passed to {self._target_}. Give its argument another name, "
                "such as root."
            )
        self._check_format()
        self._check_backbone()

    def _check_name(self) -> None:
        if self.name not in NAMES:
            raise UserError(
                f"dataset.name={self.name} is not one of {', '.join(NAMES)}. "
                "A data set of your own needs a line `_target_: FILE.FUNCTION`."
            )
        if self.name in USERS_OWN and not self.path:
            raise UserError(f"dataset={self.name} needs dataset.path: {USERS_OWN[self.name]}.")
        if self.name not in USERS_OWN and self.path is not None:
            raise UserError(
                f"dataset.path is for dataset=arrays, folder and table, not dataset={self.name}. "
                "Built-in data sets are kept in data_dir."
            )

    def _check_format(self) -> None:
        """Refuse the settings that this format of data would ignore."""
        name = "arrays" if self._target_ else self.name
        table_keys = ("label", "text", "split", "keep", "categories", "decimal", "quoted")
        formats_of_key = dict.fromkeys(table_keys, ("table",)) | {
            "ignore": ("table", "arrays"),
            "task": tuple(USERS_OWN),
            "channels_last": ("arrays",),
        }
        for key, formats in formats_of_key.items():
            if getattr(self, key) is not None and name not in formats:
                raise UserError(f"dataset.{key} is only for dataset={' or '.join(formats)}.")
        if name == "folder" and self.task not in (None, TASK_FOLDERS):
            raise UserError(f"For dataset=folder, dataset.task must be null or {TASK_FOLDERS}.")
        if name == "table" and self.backbone:
            raise UserError("dataset.backbone is for images. For texts, use model=transformer.")
        if self.image_size and not (name == "folder" or self.backbone or self._target_):
            raise UserError(
                "dataset.image_size is for dataset=folder or a dataset.backbone. "
                "dataset.pad_to enlarges other images."
            )

    def _check_backbone(self) -> None:
        if self.backbone == "" or (self.name in FEATURES and self.backbone is None):
            raise UserError(
                "dataset.backbone must name a timm model, such as timm/resnet18.a1_in1k."
            )
        if self.backbone is None:
            if self.precision != "float32":
                raise UserError("dataset.precision is only for a dataset.backbone.")
        elif self.pad_to is not None:
            raise UserError("dataset.pad_to must be null with a dataset.backbone.")
        elif self.image_size is not None and self.image_size < SMALLEST_BACKBONE_INPUT:
            raise UserError(
                f"dataset.image_size must be null or at least {SMALLEST_BACKBONE_INPUT} with a "
                f"dataset.backbone, not {self.image_size}."
            )
