"""Settings that make the batch baselines quick on the `digits` data, for test_contract.py."""

SMALL = ["model.depth=2", "model.width=32"]
TASKS = ["scenario=task_il", "train.epochs=2", *SMALL]
CLASSES = ["scenario=class_il", "train.epochs=2", "train.batch_size=20", "train.lr=0.01", *SMALL]

HNET = [
    "method.chunk_size=1000",
    "method.embedding_size=8",
    "method.code_size=4",
    "method.encoder_widths=[32]",
    "method.decoder_widths=[32]",
]
PGMA = [
    "method.code_size=8",
    "method.autoencoder_widths=[32]",
    "method.generated_units=8",
    "method.generators=2",
    "method.generator_widths=[8]",
    "method.pool_size=200",
    "method.replay_size=20",
]
RPSNET = ["method.modules=3", "method.candidates=2", "method.buffer_size=120"]

CASES = {
    "lwf": [*CLASSES, "train.epochs=6"],
    "imm": [*CLASSES, "method.fisher_examples=50", "train.epochs=6", "train.lr=0.002"],
    "imm method.merge=mean method.drop_transfer=0.5": [*TASKS, "train.epochs=4", "train.lr=0.2"],
    "icarl": [*CLASSES, "method.buffer_size=60"],
    "pgma": [
        *CLASSES,
        *PGMA,
        "train.epochs=4",
        "method.first_reconstruction=0.1",
        "method.cycle=1",
    ],
    "rpsnet": [*CLASSES, *RPSNET, "train.epochs=4"],
    "hnet": [*CLASSES, *HNET, "train.epochs=4"],
    "hnet method.variant=task_inference": [*CLASSES, *HNET, "train.epochs=5"],
}
