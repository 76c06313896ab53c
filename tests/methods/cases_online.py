"""Settings that make the replay methods quick on the `digits` data, for test_contract.py."""

SMALL = ["model.depth=2", "model.width=32"]
TASKS = ["scenario=task_il", "train.epochs=4", "train.lr=0.2", *SMALL]
ONLINE = ["scenario=online", "train.lr=0.1", "train.momentum=0", "method.buffer_size=60", *SMALL]

CASES = {
    "agem": TASKS,
    "agem method.memory=reservoir": [*ONLINE, "train.lr=0.02"],
    "er": ONLINE,
    "derpp": ONLINE,
    "er_ace": ONLINE,
    "mir": ONLINE,
    "gss": ONLINE,
    "aser": [*ONLINE, "method.samples_per_class=4"],
    "gdumb": [*ONLINE, "method.epochs=16"],
}
