"""Apply the `rules` of config files, which are defaults that depend on other settings.

Hydra merges the files of a run, but it cannot say "use this learning rate in that scenario".
A file says so in a list of rules. Suppose that conf/method/mine.yaml holds:

    strength: 100
    rules:
      - train: {lr: 0.05}
      - when: {scenario: online}
        method: {strength: 10}
        ignores: [train.patience]

Then `method=mine` trains at a rate of 0.05, since a rule without `when` always applies. With
`scenario=online` its strength is 10, and a sweep over `train.patience` gives one run only.

`when` tests the run's final settings, and all of its conditions must hold:

    when: {dataset: [mnist, emnist]}   The data set is any of these.
    when: {method.solver: power}       A setting has this value.
    when: {protocol: aop}              The run follows this protocol. `null` stands for none.
    when: {inputs: words}              The data are texts without a tokenizer, so the model gets
                                       hashed words.

In any file, `owm: {alpha: 4}` sets `method.alpha` in the runs of OWM alone. `ignores` lists keys or
whole sections that change no result. It does not pass to a subclass of the method.

The last value wins. The files come in Hydra's order, each with its plain values and then its rules,
and the command line comes after all of them. There is one exception: the file of one part, such as
a method, can set a key of another part only if that part's file leaves the key null. mlp.yaml has
`width: null` and lenet.yaml has `width: 200`, so a method's `model: {width: 800}` resizes the MLP
and leaves LeNet alone.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cl_runner.errors import UserError

# The config groups whose file fills the section of the same name.
PARTS = ("dataset", "model", "scenario", "method", "optimizer", "schedule", "augment", "tracker")
ABSENT = object()  # `look_up` returns it for a missing key, and `merge` takes it to delete a key.
_MAX_PASSES = 8

Config = dict[str, Any]


@dataclass(frozen=True)
class FileRules:
    """The values that one config file sets. `rules_of_file` builds it."""

    path: str  # This is Hydra's name for the file, such as "method/owm".
    part: str | None  # This is the file's own section, or None for a protocol or an experiment.
    rules: list[Config]  # The first rule has no `when`, and holds the file's plain values.


def rules_of_file(path: str, package: str, content: Config, composed: Config) -> FileRules:
    """Check a file's rules, and put its plain values before them as one more rule.

    Hydra has already merged the plain values into `composed`. They are set a second time so that
    they win over the rules of earlier files. `package` is the section that the file fills, such as
    "method", or "" for the top level.
    """
    if "suits" in content:
        raise UserError(f"`suits` in {path} is not a setting. Rename it to `rules`.")
    rules = content.get("rules") or []
    if not isinstance(rules, list) or not all(map(_is_rule, rules)):
        example = "- {when: {scenario: online}, train: {lr: 0.1}, ignores: [train.epochs]}"
        raise UserError(f"`rules` in {path} must be a list of entries like `{example}`.")

    plain = {key: value for key, value in content.items() if key != "rules"}
    section = package.partition(".")[0]
    part = section if section in PARTS else None
    if part:  # A null in a part's file leaves the value to the rules of any file.
        plain = {k: v for k, v in plain.items() if look_up(composed, f"{package}.{k}") is not None}
    if package:
        plain = {package: plain}
    return FileRules(path, part, [plain, *rules])


def _is_rule(rule: Any) -> bool:
    return (
        isinstance(rule, dict)
        and isinstance(rule.get("when", {}), dict)
        and isinstance(rule.get("ignores", []), list)
    )


def address_to_method(
    files: Sequence[FileRules], methods: Sequence[str], chosen: str, name: str
) -> None:
    """Turn what the files say of the chosen method into rules for its section, in place.

    `owm: {alpha: 4}` becomes `method: {alpha: 4}` if OWM is chosen, and is dropped otherwise. A
    variant whose file has `defaults: [owm]` gets it too, and meets `when: {method: owm}`. It keeps
    the settings that its own file gives, since they are what makes it a variant.

    Args:
        files: The files of a run.
        methods: All choices of the group `method`.
        chosen: The run's choice.
        name: The run's `method.name`, which is what `when` tests.
    """
    # This lists each file that the chosen one extends, with the settings that later ones replace.
    replaced: dict[str, set[str]] = {}
    for file in files:
        if file.part == "method" and file.path.startswith("method/"):
            for keys in replaced.values():
                keys.update(file.rules[0].get("method", {}))
            replaced[file.path.removeprefix("method/")] = set()
    replaced[chosen] = set()

    def inherited(settings: Config | None, base: str) -> Config:
        return {k: v for k, v in (settings or {}).items() if k not in replaced[base]}

    for rule in (rule for file in files for rule in file.rules):
        wanted = _as_list(rule.get("when", {}).get("method", name))
        if name not in wanted and (bases := [base for base in replaced if base in wanted]):
            rule["when"]["method"] = name
            rule["method"] = inherited(rule.get("method"), bases[-1])
        sections = {method: rule.pop(method, None) for method in methods}
        for base in replaced:
            if settings := inherited(sections.get(base), base):
                merge(rule, "method", settings)


def apply_rules(
    composed: Config, files: Sequence[FileRules], overrides: Mapping[str, Any]
) -> tuple[Config, list[str]]:
    """Return a run's settings, and the keys that its method ignores.

    A rule's `when` tests the final settings, which later files help to decide. So the rules are
    applied again and again until nothing changes.
    """
    final = apply_once(composed, [], overrides, composed)[0]
    for _ in range(_MAX_PASSES):
        config, ignored = apply_once(composed, files, overrides, final)
        if config == final:
            return config, ignored
        final = config
    raise UserError("The `rules` undo each other: one changes a setting that its `when` tests.")


def apply_once(
    composed: Config, files: Sequence[FileRules], overrides: Mapping[str, Any], final: Config
) -> tuple[Config, list[str]]:
    """Apply the rules whose `when` matches `final`, then the overrides, to a copy of `composed`.

    Return that copy, and the keys that those rules list under `ignores`.
    """
    config = copy.deepcopy(composed)
    ignored: list[str] = []
    for file in files:
        # A user's subclass that borrows a method's file may use what the method itself ignores.
        named_class = look_up(file.rules[0], "method._target_")
        is_same_class = named_class in (ABSENT, look_up(final, "method._target_"))
        for rule in file.rules:
            if not _matches(rule.get("when", {}), final):
                continue
            if is_same_class:
                ignored += rule.get("ignores", [])
            for key, value in _assignments(rule):
                if _may_set(file, key, composed):
                    merge(config, key, value)
    for key, value in overrides.items():
        merge(config, key, value)
    return config, ignored


def _matches(when: Config, config: Config) -> bool:
    for key, wanted in when.items():
        value = look_up(config, f"{key}.name" if key in PARTS else key)
        if value not in _as_list(wanted):
            return False
    return True


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _assignments(rule: Config) -> list[tuple[str, Any]]:
    """List what a rule sets, such as [("train.lr", 0.1)] for `train: {lr: 0.1}`."""
    pairs = []
    for key, value in rule.items():
        if key in ("when", "ignores"):
            continue
        if isinstance(value, dict):
            pairs += [(f"{key}.{name}", item) for name, item in value.items()]
        else:
            pairs.append((key, value))
    return pairs


def _may_set(file: FileRules, key: str, composed: Config) -> bool:
    """Let one part's file set another part's key only if that part's file left it null.

    For example, a method that gives a width for the MLP must not resize every other model.
    """
    section = key.partition(".")[0]
    is_of_another_part = section in PARTS and file.part not in (None, section)
    return not is_of_another_part or look_up(composed, key) is None


def look_up(config: Any, key: str) -> Any:
    """Return the value of a dotted key such as "train.lr", or ABSENT."""
    for name in key.split("."):
        config = config.get(name, ABSENT) if isinstance(config, dict) else ABSENT
    return config


def merge(config: Config, key: str, value: Any) -> None:
    """Set a dotted key in place. As in Hydra, dicts are merged and other values are replaced."""
    *parents, name = key.split(".")
    for parent in parents:
        if not isinstance(config.get(parent), dict):
            config[parent] = {}
        config = config[parent]
    _merge(config, name, value)


def _merge(config: Config, name: str, value: Any) -> None:
    if value is ABSENT:
        config.pop(name, None)
    elif isinstance(value, dict) and isinstance(config.get(name), dict):
        for inner, item in value.items():
            _merge(config[name], inner, item)
    else:
        config[name] = copy.deepcopy(value)
