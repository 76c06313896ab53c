"""Short runs of every built-in method, model and scenario, and a summary of what each computed."""

import csv
from contextlib import ExitStack, nullcontext
from pathlib import Path

import torch

from cl_runner.cli import main
from tests.float64 import in_float64
from tests.released.pretrained import tiny_checkpoint

FILES = Path(__file__).with_name("files")
DIGITS = FILES / "digits.npz"  # six of MNIST's digits at 8×8 pixels, 40 of each to train on
DOMAINS = FILES / "domains.npz"  # the test images of those, as they are and transposed
# A case that names one of these data sets runs on it. All other cases run on the digits.
TABLE = "dataset=table dataset.path=trees.csv dataset.label=species"  # has categories and gaps
TEXTS = "dataset=table dataset.path=second/data/texts.csv"
FOLDER = "dataset=folder dataset.path=second/data/images"

DATA = "dataset=arrays dataset.mean=[0.1] dataset.std=[0.2] device=cpu"
MLP = "model.depth=2 model.width=8"
TASKS = f"{MLP} scenario=task_il train.epochs=4 train.batch_size=16 train.lr=0.1"
# The cases name each value that was a default when they were recorded, and has changed since.
TORCH, XAVIER = "model.init=torch", "model.init=xavier"
CLASSES = f"{MLP} {TORCH} scenario=class_il train.epochs=2 train.batch_size=16 train.lr=0.02"
ONLINE = f"{MLP} {TORCH} scenario=online train.lr=0.1 train.momentum=0"
REPLAY = f"{ONLINE} method.buffer_size=30"
IMAGES = "model.width=8 train.epochs=1 train.batch_size=20 train.lr=0.02 scenario.num_tasks=2"
FINE_TUNING = "optimizer=sgd train.epochs=8 train.batch_size=8 train.lr=0.02"
HNET = (
    "method=hnet method.chunk_size=200 method.embedding_size=4 method.code_size=2 "
    "method.encoder_widths=[8] method.decoder_widths=[8] method.hypernetwork_widths=[4]"
)
PGMA = (
    "method=pgma method.code_size=4 method.autoencoder_widths=[8] method.generated_units=4 "
    "method.generators=2 method.generator_widths=[4] method.pool_size=40 method.replay_size=8"
)
CF_OGD = "method=cf_ogd method.num_directions=5 method.iterations=4"
POWER = f"{CF_OGD} method.solver=power"
PATCHES = "model=patches model.num_filters=6 model.patch_size=3 scenario=class_il"

METHODS = {
    "sgd": f"method=sgd {TASKS}",
    "joint": f"method=joint {CLASSES}",
    "ogd": f"method=ogd {TASKS} method.num_directions=8",
    "pca_ogd": f"method=pca_ogd {TASKS} method.num_directions=5 train.momentum=0.5",
    "cf_ogd": f"{POWER} {TASKS}",
    "cf_ogd_symmetric": f"{CF_OGD} {TASKS}",
    "cf_ogd_adam": f"{CF_OGD} {TASKS} method.solver=adam method.project_every=3",
    "ewc": f"method=ewc {TASKS} method.strength=5",
    "ewc_batch_mean": f"method=ewc {TASKS} method.fisher=batch_mean method.strength=0.5",
    "owm": f"method=owm {CLASSES} {XAVIER}",
    "aop": f"method=aop {ONLINE} {XAVIER} model.bias=false",
    "aop_eq11": f"method=aop {TASKS} method.timing=eq11",
    "gpm": f"method=gpm {TASKS}",
    "rls": "method=rls scenario=class_il method.num_features=20 "
    f"model.depth=2 model.width=400 {TORCH}",
    "agem": f"method=agem {TASKS} method.buffer_size=10",
    "agem_reservoir": f"method=agem {REPLAY}",
    "er": f"method=er {REPLAY}",
    "mir": f"method=mir {REPLAY} method.candidates=20",
    "gss": f"method=gss {REPLAY}",
    "aser": f"method=aser {REPLAY} method.samples_per_class=2",
    "gdumb": f"method=gdumb {REPLAY} method.epochs=4",
    "lwf": f"method=lwf {CLASSES}",
    "imm": f"method=imm {CLASSES} {XAVIER} method.fisher_examples=20",
    "icarl": f"method=icarl {CLASSES} method.buffer_size=18",
    "pgma": f"{PGMA} {CLASSES}",
    "rpsnet": f"method=rpsnet {CLASSES} method.modules=3 method.candidates=2 method.buffer_size=60",
    "hnet": f"{HNET} {CLASSES}",
}
# Release 0.1.0 did not have these, and stored no checkpoints of them.
LATER_METHODS = {
    "kf_ogd": f"method=kf_ogd {TASKS}",
    "sgp": f"method=sgp {TASKS} method.threshold_growth=0.003",
    "trgp": f"method=trgp {TASKS}",
    "adam_nscl": f"method=adam_nscl {MLP} train.epochs=4 train.batch_size=16 train.lr=0.01",
    "inflora": f"method=inflora {CLASSES} method.rank=3",
    "derpp": f"method=derpp {REPLAY} method.alpha=0.2 method.beta=0.5",
    "er_ace": f"method=er_ace {REPLAY} method.cosine_scale=10",
    "si": f"method=si {TASKS} method.strength=1",
    "ncm": f"method=ncm scenario=class_il model.width=400 {TORCH}",
}
ALL_METHODS = METHODS | LATER_METHODS
CASES = ALL_METHODS | {
    "superclass_lenet": "method=trgp model=superclass_lenet model.widths=[8] train.epochs=1 "
    "scenario.num_tasks=2 scenario.train_per_class=10",
    "kf_ogd_truncated": f"method=kf_ogd model=lenet {IMAGES} model.freeze_convolutions=false "
    "method.rank=8 method.floor=0.1",
    "ogd_all_logits": f"{METHODS['ogd']} method.logits=all",
    "aop_released": f"{METHODS['aop']} method.alpha_rule=released method.alpha=1",
    "imm_mean": f"method=imm {TASKS} method.merge=mean method.drop_transfer=0.5",
    "hnet_task_inference": f"{HNET} {CLASSES} method.variant=task_inference",
    "permuted": f"{POWER} {MLP} scenario=permuted scenario.num_tasks=2 train.epochs=1",
    "rotated": f"method=sgd {MLP} scenario=rotated scenario.num_tasks=3",
    "domain_il": f"method=sgd {MLP} scenario=domain_il",
    "frozen_head": f"method=gpm {TASKS} train.freeze_head=true train.drop_last=true",
    "validation": f"method=sgd {CLASSES} tune=true scenario.class_order=shuffled",
    "seen_classes": f"method=sgd {CLASSES} scenario.loss_over=seen scenario.train_per_class=20",
    "traced": f"method=sgd {TASKS} execution=traced",
    "lenet": f"method=ogd model=lenet {IMAGES} method.num_directions=4",
    "owm_cnn": f"method=owm model=owm_cnn {IMAGES} scenario=class_il",
    "aop_cnn": f"method=aop model=aop_cnn {IMAGES} scenario=class_il",
    "alexnet": f"method=gpm model=alexnet {IMAGES} dataset.pad_to=19 scenario.train_per_class=10",
    "resnet18": f"method=sgd model=resnet18 {IMAGES} scenario.train_per_class=10",
    "patches": f"method=rls {PATCHES} model.mirror=true",
    "patches_ncm": f"method=ncm {PATCHES} dataset.pad_to=34 scenario.train_per_class=10",
    "adamw": f"method=er {CLASSES} optimizer=adamw schedule=cosine augment=crop_flip",
    "aop_cosine": f"method=aop {CLASSES} {XAVIER} schedule=cosine",
    "owm_adam": f"method=owm {CLASSES} {XAVIER} optimizer=adam",
    "gpm_cosine": f"method=gpm {TASKS} schedule=cosine",
    "kf_ogd_adam": f"method=kf_ogd {TASKS} optimizer=adam train.lr=0.01",
    "pca_ogd_running_sums": f"{METHODS['pca_ogd']} method.running_sums=true",
    "plateau": f"method=sgd {TASKS} schedule=plateau schedule.patience=1 train.patience=2",
    "pgma_float64": METHODS["pgma"],
    "table": f"method=er model=mlp {TABLE} {CLASSES} train.epochs=8 method.buffer_size=20",
    "texts": f"method=sgd {TEXTS} {TASKS}",
    "image_folder": f"method=sgd {FOLDER} {TASKS} train.epochs=12",
    "timm": f"method=sgd model=timm {FOLDER} {FINE_TUNING} model.image_size=64",
    "timm_lora": f"method=sgd model=timm {FOLDER} {FINE_TUNING} model.lora_rank=2 train.lr=0.2",
    "transformer": f"method=sgd model=transformer {TEXTS} {FINE_TUNING} dataset.max_tokens=8",
    "transformer_lora": f"method=gpm model=transformer {TEXTS} {FINE_TUNING} model.lora_rank=2 "
    "dataset.max_tokens=8",
}


def run(overrides, output_dir):
    """Run these overrides, and return the run's folder."""
    if "dataset=" in overrides:
        words = [word.replace(".path=", f".path={FILES}/") for word in overrides.split()]
        words.append("device=cpu")
    else:
        path = DOMAINS if "scenario=domain_il" in overrides else DIGITS
        words = [*DATA.split(), *overrides.split(), f"dataset.path={path}"]
    with ExitStack() as stack:
        for name in ("timm", "transformer"):
            if f"model={name}" in words:
                words.append(f"model.checkpoint={stack.enter_context(tiny_checkpoint(name))}")
        main([*words, f"output_dir={output_dir}"])
    (result,) = output_dir.glob("*/result.json")
    return result.parent


def run_case(name, output_dir):
    """Run the case of that name, in float64 if the name says so, and return the run's folder."""
    with in_float64() if name.endswith("_float64") else nullcontext():
        return run(CASES[name], output_dir)


def summary(folder):
    """Return the accuracies, each epoch's loss, and the weights along eight random directions."""
    state = torch.load(folder / "weights.pt", weights_only=True)
    weights = torch.cat([each.flatten().double() for each in state.values()])
    weights[weights.isinf()] = 0  # Timm's buffer `linear_range` would make every sum infinite.
    directions = torch.randn(8, len(weights), generator=torch.Generator().manual_seed(0))
    with (
        (folder / "accuracy_matrix.csv").open() as matrix,
        (folder / "losses.csv").open() as curves,
    ):
        accuracies = [cell for row in list(csv.reader(matrix))[1:] for cell in row[1:] if cell]
        losses = [row["loss"] for row in csv.DictReader(curves)]
    return {
        "accuracies": [round(float(each), 3) for each in accuracies],
        "losses": [float(each) for each in losses],
        "weights": [round(each, 6) for each in (directions.double() @ weights).tolist()],
    }
