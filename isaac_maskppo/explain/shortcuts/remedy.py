"""What to paste to train the shortcuts away, and then to compare before and after."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Callable, Mapping, Sequence

from isaac_maskppo.contracts.setup_options import as_typed
from isaac_maskppo.contracts.task import Remediable, Varied
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.result import Remedy
from isaac_maskppo.policies.formats import format_of, stored_policy
from isaac_maskppo.utils.privacy import public_argument
from isaac_maskppo.vision.disturbances import DELAY, GENERAL

SUFFIX = "-remedied"
OF_THE_TASK = ("task", "sim", "objects")  # of the typed keys, those that training takes too
NOT_REPEATED = ("checkpoint", "policy", "against", "trained_on", "factors", "fail_under", "out", "overwrite", "minutes")
Shown = Callable[[str], str]  # how an argument, `key=value`, is written


def remedy_for(
    inspection: Inspection,
    factors: Sequence[str],
    is_public: bool = False,
    trained_on: Sequence[str] = (),
    first: str = "",
) -> Remedy | None:
    """The way to train a policy on these changes. `first` is whatever has to be done before that.

    `inspection` is opened. A public remedy is for a file, and so has no private paths or free-form values.
    """
    if not factors:
        return None
    if again := [name for name in factors if name in trained_on]:
        first = f"look at the picture for {' and '.join(again)}, which it was trained on, in case it hides the task"
    if not inspection.subject.lineage:  # trained anew, it would lose what it has learned to tolerate
        factors = [*factors, *filter(_is_general, trained_on)]
    remedy = _remedy(inspection, factors, public_argument if is_public else str)
    return {**remedy, "how": f"first {first}. Then {remedy['how']}"} if remedy and first else remedy


def _remedy(inspection: Inspection, factors: Sequence[str], shown: Shown) -> Remedy | None:
    if "channel_order" in factors:  # with it alone, a policy learns a second set of colours and still goes by them
        factors = [*factors, "hue"]
    names = _in_order(factors)
    if inspection.subject.lineage and inspection.subject.lineage.fine_tuning is not None:
        return _for_our_run(inspection, names, shown)
    advice = format_of(inspection.subject.policy).advice(names, inspection.setup.cameras)
    if advice is None:
        return _for_another_trainer(inspection, names, shown)
    if not advice.factors:
        return None
    compare = _comparing_theirs(inspection, advice.factors, shown)
    return {"factors": list(advice.factors), "how": advice.how, "train": advice.train, "compare": compare}


def _in_order(names: Sequence[str]) -> list[str]:
    return [name for name in GENERAL if name in names] + sorted(set(names) - set(GENERAL))


def _for_our_run(inspection: Inspection, names: Sequence[str], shown: Shown) -> Remedy:
    lineage = inspection.subject.lineage
    assert lineage and lineage.fine_tuning is not None
    before, after = inspection.subject.given, _unused(lineage.folder)
    general = _in_order([name for name in (*names, *lineage.trained_on) if _is_general(name)])
    typed = _by_key(inspection.subject.typed or ())
    task = {**_by_key(lineage.arguments), **{key: one for key, one in typed.items() if _top(key) in OF_THE_TASK}}
    own = _by_key(_own_settings(inspection, names, lineage.trained_on))
    augment = [f"augment={_listed(general)}"] if general else []
    if general:
        augment += [f"inputs.{name}={as_typed(entries)}" for name, entries in _inputs(inspection).items()]
    schedules, duration = lineage.fine_tuning(names)
    train = [f"checkpoint={before}", f"run_dir={after}", *augment, *{**task, **own}.values(), *schedules]
    compare = _comparing(inspection, [f"checkpoint={after}", *lineage.arguments], [], f"{after}/shortcuts", shown)
    if inspection.subject.typed is None and "task" not in task:  # only Python has the environment that was played
        new, old = (shown(f"checkpoint={one}").partition("=")[2] for one in (after, before))
        compare = f"isaac_maskppo.Inspector({new!r}, env).shortcuts(against={old!r})  # env: your environment"
    how = "fine-tune it into a new folder" + (f", for {duration}" if duration else "")
    return {"factors": list(names), "how": how, "train": _command("train", train, shown), "compare": compare}


def _for_another_trainer(inspection: Inspection, names: Sequence[str], shown: Shown) -> Remedy:
    # Trained further, a policy that has stopped exploring never finds the reward in the changed episodes.
    how = "wrap each environment that it trains in, and train it again, for about three times as long"
    if DELAY in names:
        how += f'. Use "{DELAY}" only if it has a memory, since one without can get worse'
        names = [name for name in names if name != DELAY] or names
    general = [name for name in names if _is_general(name)]
    own = _own_settings(inspection, names, ())
    inputs = f", inputs={json.dumps(told)}" if (told := _inputs(inspection)) else ""
    wrapping = [f"env = isaac_maskppo.Augment(env, {json.dumps(general)}{inputs})"] if general else []
    making = [f"# Make the task with overrides={json.dumps(list(map(shown, own)))}"] if own else []
    return {
        "factors": list(names),
        "how": how,
        "train": "\n".join(making + wrapping),
        "compare": _comparing_theirs(inspection, names, shown),
    }


def _is_general(name: str) -> bool:
    """Whether `augment=` takes it: a change of ours that every task has, or the user's own as `MODULE:NAME`."""
    return name in GENERAL or ":" in name


def _own_settings(inspection: Inspection, names: Sequence[str], inherited: Sequence[str]) -> Sequence[str]:
    task, own = inspection.task, [name for name in names if not _is_general(name)]
    if isinstance(task, Remediable):
        return task.training_settings(own, inherited)
    return [task.factors()[name] for name in own] if isinstance(task, Varied) else []


def _inputs(inspection: Inspection) -> dict[str, dict[str, object]]:
    """What training must be told of each picture that is not a plain colour camera. It sees only first frames."""
    told = {}
    for name, one in inspection.setup.inputs.items():
        entries: dict[str, object] = {}
        if one.camera and (one.origin == "user" or (one.role != "camera" and one.origin != "library")):
            entries["role"] = one.role
        if one.camera and one.role == "camera" and (one.camera.kind, one.camera.own_axis) != ("rgb", 3):
            entries["channels"] = one.camera.kind
        if one.camera and one.camera.flat:
            entries["shape"] = list(one.camera.shape)
        if entries:
            told[name] = entries
    return told


def _comparing_theirs(inspection: Inspection, names: Sequence[str], shown: Shown) -> str:
    """Only the user knows where the new policy will be."""
    if inspection.subject.typed is None and inspection.subject.budget.is_recorded:
        return "isaac_maskppo.Inspector(after, recording).forecast(against=before)"
    if inspection.subject.typed is None:
        return f"isaac_maskppo.Inspector(after, plain_env).shortcuts(against=before, trained_on={json.dumps(names)})"
    stored = stored_policy(inspection.subject.given)
    prefix = f"{stored[0].prefix}:" if stored and stored[0].prefix else ""
    new = f"{'checkpoint' if inspection.subject.lineage else 'policy'}={prefix}NEW"
    return _comparing(inspection, [new], [f"trained_on={_listed(names)}"], f"out/policy{SUFFIX}", shown)


def _comparing(inspection: Inspection, new: Sequence[str], told: Sequence[str], out: str, shown: Shown) -> str:
    """It leaves out `factors`, so that the changes that were not trained on are played too."""
    repeated = {key: one for key, one in _by_key(inspection.subject.typed or ()).items() if key not in NOT_REPEATED}
    keys = {**_by_key(new), **repeated}.values()
    if inspection.subject.typed and inspection.subject.budget.is_recorded:
        return _command("forecast", [*keys, f"against={inspection.subject.given}", f"out={out}"], shown)
    return _command("shortcuts", [*keys, f"against={inspection.subject.given}", *told, f"out={out}"], shown)


def _unused(folder: Path) -> Path:
    stem = re.sub(rf"{SUFFIX}(-\d+)?$", "", folder.name)
    names = (f"{stem}{SUFFIX}{f'-{number}' if number > 1 else ''}" for number in range(1, 10_000))
    return next(folder.with_name(name) for name in names if not folder.with_name(name).exists())


def _by_key(arguments: Sequence[str]) -> Mapping[str, str]:
    return {one.partition("=")[0].lstrip("+~"): one for one in arguments}


def _top(key: str) -> str:
    return key.partition(".")[0]


def _listed(names: Sequence[str]) -> str:
    return f"[{','.join(names)}]"


def _command(name: str, arguments: Sequence[str], shown: Shown) -> str:
    """Brackets get quotes too, since zsh would take them for a pattern."""
    return " ".join(["maskppo", name, *(shlex.quote(shown(one)) for one in arguments)])
