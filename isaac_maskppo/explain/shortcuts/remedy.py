"""What to paste to train the shortcuts away, and then to compare before and after."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Callable, Mapping, Sequence

from isaac_maskppo.contracts.task import Remediable, Varied
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.result import Remedy
from isaac_maskppo.policies.lerobot.checkpoint import LeRobotPolicy
from isaac_maskppo.utils.privacy import public_argument
from isaac_maskppo.vision import changes
from isaac_maskppo.vision.disturbances import DELAY, DISTURBANCES, GENERAL

SUFFIX = "-remedied"
OF_THE_TASK = ("task", "sim", "objects")  # of the typed keys, those that training takes too
NOT_REPEATED = ("checkpoint", "policy", "against", "trained_on", "factors", "fail_under", "out", "overwrite")
Shown = Callable[[str], str]  # how an argument, `key=value`, is written


def remedy_for(inspection: Inspection, factors: Sequence[str], is_public: bool = False) -> Remedy | None:
    """`inspection` is opened. A public one is for a file, and so has no private paths or free-form values."""
    if not factors:
        return None
    shown: Shown = public_argument if is_public else str
    if "channel_order" in factors:  # with it alone, a policy learns a second set of colours and still goes by them
        factors = [*factors, "hue"]
    names = [name for name in GENERAL if name in factors] + sorted(set(factors) - set(GENERAL))
    if inspection.lineage and inspection.lineage.fine_tuning is not None:
        return _for_our_run(inspection, names, shown)
    if isinstance(inspection.policy, LeRobotPolicy):
        return _for_lerobot(inspection, names, shown)
    return _for_another_trainer(inspection, names, shown)


def _for_our_run(inspection: Inspection, names: Sequence[str], shown: Shown) -> Remedy:
    lineage = inspection.lineage
    assert lineage and lineage.fine_tuning is not None
    before, after = inspection.given, _unused(lineage.folder)
    general = [name for name in GENERAL if name in (*names, *lineage.trained_on)]
    typed = _by_key(inspection.typed or ())
    task = {**_by_key(lineage.arguments), **{key: one for key, one in typed.items() if _top(key) in OF_THE_TASK}}
    own = _by_key(_own_settings(inspection, names, lineage.trained_on))
    augment = [f"augment={_listed(general)}"] if general else []
    if general and (channels := _channels(inspection)):
        pairs = "" if isinstance(channels, str) else ",".join(f"{name}:{kind}" for name, kind in channels.items())
        augment.append(f"channels={{{pairs}}}" if pairs else f"channels={channels}")
    train = [f"checkpoint={before}", f"run_dir={after}", *augment, *{**task, **own}.values(), *lineage.fine_tuning]
    compare = _comparing(inspection, [f"checkpoint={after}", *lineage.arguments], [], f"{after}/shortcuts", shown)
    if inspection.typed is None:  # only Python has the environment that was played
        new, old = (shown(f"checkpoint={one}").partition("=")[2] for one in (after, before))
        compare = f"isaac_maskppo.Inspector({new!r}, env).shortcuts(against={old!r})"
    how = "fine-tune it into a new folder"
    return {"factors": list(names), "how": how, "train": _command("train", train, shown), "compare": compare}


def _for_another_trainer(inspection: Inspection, names: Sequence[str], shown: Shown) -> Remedy:
    # Trained further, a policy that has stopped exploring never finds the reward in the changed episodes.
    how = "wrap each environment that it trains in, and train it again, for longer"
    if DELAY in names:
        how += f'. Use "{DELAY}" only if it has a memory, since one without can get worse'
        names = [name for name in names if name != DELAY] or names
    general = [name for name in names if name in GENERAL]
    own = _own_settings(inspection, names, ())
    channels = f", channels={json.dumps(_channels(inspection))}" if _channels(inspection) else ""
    wrapping = [f"env = isaac_maskppo.Augment(env, {json.dumps(general)}{channels})"] if general else []
    making = [f"# Make the task with overrides={json.dumps(list(map(shown, own)))}"] if own else []
    return {
        "factors": list(names),
        "how": how,
        "train": "\n".join(making + wrapping),
        "compare": _comparing_theirs(inspection, names, shown),
    }


def _own_settings(inspection: Inspection, names: Sequence[str], inherited: Sequence[str]) -> Sequence[str]:
    task, own = inspection.task, [name for name in names if name not in GENERAL]
    if isinstance(task, Remediable):
        return task.training_settings(own, inherited)
    return [task.factors()[name] for name in own] if isinstance(task, Varied) else []


def _channels(inspection: Inspection) -> str | Mapping[str, str] | None:
    """As play showed them, unless all are plain colour. Training has only first frames to go by."""
    if all(camera.kind == "rgb" and camera.own_axis == 3 for camera in inspection.grids) and not inspection.channels:
        return None
    kinds = {camera.name: camera.kind for camera in inspection.grids}
    return next(iter(kinds.values())) if len(set(kinds.values())) == 1 else kinds


def _for_lerobot(inspection: Inspection, names: Sequence[str], shown: Shown) -> Remedy | None:
    transforms = lerobot_transforms(max(side for camera in inspection.cameras for side in camera.size))
    chosen = {name: transforms[name] for name in names if name in transforms}
    if not chosen:
        return None
    others = [name for name in names if name not in chosen]
    lacking = f". It has no flag for {', '.join(others)}, so vary that in the data" if others else ""
    # It draws that many for each frame, so as many that do nothing spare half.
    tfs = {**chosen, **{f"no_{name}": {"type": "Identity"} for name in chosen}}
    keys = {"enable": "true", "max_num_transforms": len(chosen), "tfs": json.dumps(tfs)}
    flags = [f"--dataset.image_transforms.{key}={value}" for key, value in keys.items()]
    return {
        "factors": list(chosen),
        "how": f"add these flags to its lerobot-train, with a new --output_dir{lacking}",
        "train": " ".join(map(shlex.quote, flags)),
        "compare": _comparing_theirs(inspection, list(chosen), shown),
    }


def lerobot_transforms(side: int) -> dict[str, object]:
    """Its trainer reads bytes from a video, and floats from pictures. No noise or JPEG that it has works on both."""

    def span(name: str, tried: float) -> list[float]:
        return sorted(round(tried**strength, 2) for strength in DISTURBANCES[name].trained)

    sigma = round(DISTURBANCES["blur"].trained[1] * changes.BLUR * side, 2)
    shift = round(DISTURBANCES["shift"].trained[1] * changes.SHIFT, 3)
    kinds = {
        "channel_order": ("RandomChannelPermutation", {}),
        "hue": ("ColorJitter", {"hue": [-0.5, 0.5]}),
        "grey": ("RandomGrayscale", {"p": 0.5}),
        "brightness": ("ColorJitter", {"brightness": span("brightness", changes.BRIGHTNESS)}),
        "contrast": ("ColorJitter", {"contrast": span("contrast", changes.CONTRAST)}),
        "shift": ("RandomAffine", {"degrees": 0, "translate": [shift, shift]}),
        "blur": ("GaussianBlur", {"kernel_size": 2 * round(3 * sigma) + 1, "sigma": [0.01, sigma]}),
    }
    return {name: {"type": kind, "kwargs": kwargs} for name, (kind, kwargs) in kinds.items()}


def _comparing_theirs(inspection: Inspection, names: Sequence[str], shown: Shown) -> str:
    """Only the user knows where the new policy will be."""
    if inspection.typed is None and inspection.budget.is_recorded:
        return "isaac_maskppo.Inspector(after, recording).forecast()"
    if inspection.typed is None:
        return f"isaac_maskppo.Inspector(after, plain_env).shortcuts(against=before, trained_on={json.dumps(names)})"
    kind = inspection.given.partition(":")[0].lower()
    prefix = f"{kind}:" if kind in ("sb3", "torch", "lerobot", "rsl_rl") else ""
    new = f"{'checkpoint' if inspection.lineage else 'policy'}={prefix}NEW"
    return _comparing(inspection, [new], [f"trained_on={_listed(names)}"], f"out/policy{SUFFIX}", shown)


def _comparing(inspection: Inspection, new: Sequence[str], told: Sequence[str], out: str, shown: Shown) -> str:
    """It leaves out `factors`, so that the changes that were not trained on are played too."""
    repeated = {key: one for key, one in _by_key(inspection.typed or ()).items() if key not in NOT_REPEATED}
    keys = {**_by_key(new), **repeated}.values()
    if inspection.typed and inspection.budget.is_recorded:
        return _command("forecast", [*keys, f"out={out}"], shown)
    return _command("shortcuts", [*keys, f"against={inspection.given}", *told, f"out={out}"], shown)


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
