"""One policy, restated in random equivalent forms, gets its plain form's answer, or a line to paste that gives it."""

import collections
import functools
import json
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from signals import each_part, one_row
from torch import nn

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.utils.tree import leaves_in, leaves_of, part_at

SIDE, STEPS, EPISODES = 20, 4, 16
LAMP = np.s_[6:14, 6:14]
MOVE = 0.02  # of a joint that starts anywhere from -1 to 1
FACTORS = ["grey", "brightness"]
BREAKS = {"colour": "grey", "light": "brightness", "photo": "brightness", "state": None}  # by what the policy goes by
RANGES = {"bytes": (0, 255, np.uint8), "unit": (0, 1, "f"), "floats": (0, 255, "f"), "signed": (-1, 1, "f")}
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CHOICES = {  # the first of each is the plain form
    "goes_by": list(BREAKS),
    "absolute": [False, True],
    "units": [(1, 1), (1000, 1), (1, 1000), (0.001, 57.3)],
    "range": list(RANGES),
    "layout": ["last", "first", "flat"],
    "camera": ["camera", "image", "observation.images.top", "wrist_rgb", "x0"],
    "state": ["state", "agent_pos", "q"],
    "goal": ["goal", "target", "desired_goal", "goal_image", "reference", "observation.goal", "template", "photo"],
    "labels": ["segmentation", "ids", "aux"],
    "added": ["nothing", "goal", "labels"],
    "nesting": ["flat", "dictionary", "tuple"],
    "outputs": ["action", "action value", "value action", "action spread", "value action spread", "by name"],
    "wrapper": ["none", "stack", "resize", "standardise"],
    "format": ["function", "module", "script", "onnx", "onnx by shape"],
    "recorded": ["with its environment", "alone", "alone, as D4RL", "raw"],
}


@dataclass(frozen=True)
class Form:
    goes_by: str
    absolute: bool
    units: tuple
    range: str
    layout: str
    camera: str
    state: str
    goal: str
    labels: str
    added: str
    nesting: str
    outputs: str
    wrapper: str
    format: str
    recorded: str

    @classmethod
    def plain(cls, goes_by):
        return replace(cls(**{name: options[0] for name, options in CHOICES.items()}), goes_by=goes_by)

    @classmethod
    def drawn(cls, seed):
        random = np.random.default_rng(seed)
        form = cls(**{name: options[random.integers(len(options))] for name, options in CHOICES.items()})
        if form.wrapper in ("resize", "standardise"):  # as they are used: on a camera's own bytes
            form = replace(form, range="bytes", layout="last")
        if form.wrapper == "stack" and form.layout == "flat":
            form = replace(form, layout="last")
        if form.format == "onnx by shape" and form.has_goal:  # two pictures of one shape need their names
            form = replace(form, format="onnx")
        if form.format == "script" or (form.recorded.startswith("alone") and form.nesting != "flat"):
            form = replace(form, nesting="flat")
        return form

    @property
    def has_goal(self):
        return self.goes_by == "photo" or self.added == "goal"

    @property
    def paths(self):
        """By role, in the observation's order."""
        names = {"camera": self.camera, "state": self.state}
        names.update({"goal": self.goal} if self.has_goal else {})
        names.update({"labels": self.labels} if self.added == "labels" else {})
        inside = {"flat": "", "dictionary": "sensors/", "tuple": "0/"}[self.nesting]
        return {
            role: name if role == "state" and self.nesting != "tuple" else inside + name for role, name in names.items()
        }

    def nested(self, parts):
        named = {self.paths[role].rpartition("/")[2]: part for role, part in parts.items()}
        if self.nesting == "dictionary":
            state = named.pop(self.state)
            return {"sensors": named, self.state: state}
        return (named,) if self.nesting == "tuple" else named

    def stored(self, picture):
        """From bytes with their channels last."""
        low, high, dtype = RANGES[self.range]
        picture = (low + picture * ((high - low) / 255)).astype(dtype)
        return {"last": picture, "first": picture.transpose(2, 0, 1), "flat": picture.flatten()}[self.layout]


def lamp(colour, step=None):
    """A marker runs along the camera's top edge."""
    picture = np.full((SIDE, SIDE, 3), 70, np.uint8) + np.arange(SIDE, dtype=np.uint8)[:, None, None]
    picture[LAMP] = colour
    if step is not None:
        picture[:2, 3 * step : 3 * step + 3] = 200
    return picture


class Arm(gymnasium.Env):
    """The lamp says which way the first joint must go. So does the state's last number, which only one policy reads."""

    def __init__(self, form):
        self.form, self.units = form, np.float32(form.units)
        self.action_space = spaces.Box(-2000, 2000, (2,))
        low, high, dtype = RANGES[form.range]
        picture = spaces.Box(low, high, form.stored(lamp(0)).shape, dtype)
        labels = spaces.Box(0, 255, (SIDE, SIDE), np.uint8)
        parts = {"camera": picture, "state": spaces.Box(-np.inf, np.inf, (3,)), "goal": picture, "labels": labels}
        self.observation_space = as_space(form.nested({role: parts[role] for role in form.paths}))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.up, self.time = bool(self.np_random.integers(2)), 0
        self.start = self.joints = self.np_random.uniform(-1, 1, 2).astype("f")
        self.shade = int(self.np_random.integers(180, 220))
        return self.observe(), {}

    def step(self, action):
        self.joints = action / self.units + (0 if self.form.absolute else self.joints)
        self.time += 1
        ends, has_gone_up = self.time == STEPS, self.joints[0] > self.start[0]
        return self.observe(), float(ends and has_gone_up == self.up), ends, False, {}

    def observe(self):
        by_colour = (235, 40, 40) if self.up else (40, 139, 40)
        colour = by_colour if self.form.goes_by == "colour" else self.shade if self.up else 100
        labels = np.zeros((SIDE, SIDE), np.uint8)
        labels[LAMP], labels[:2, 3 * self.time : 3 * self.time + 3] = 3, 1
        parts = {
            "camera": self.form.stored(lamp(colour, self.time)),
            "state": np.float32([*(self.joints * self.units), self.up]),
            "goal": self.form.stored(lamp(self.shade)),
            "labels": labels,
        }
        return self.form.nested({role: parts[role] for role in self.form.paths})


def as_space(nest):
    if isinstance(nest, dict):
        return spaces.Dict([(name, as_space(part)) for name, part in nest.items()])
    return spaces.Tuple(map(as_space, nest)) if isinstance(nest, tuple) else nest


def wrapped(form):
    env = Arm(form)
    if form.wrapper == "none":
        return env
    if form.wrapper == "stack":
        return gymnasium.wrappers.FrameStackObservation(env, 2)

    def change(picture):
        if form.wrapper == "resize":
            return picture[::2, ::2].repeat(3, 0).repeat(3, 1)
        return (picture / np.float32(255) - MEAN) / DEVIATION

    def of_all(obs):
        parts = {role: part_at(obs, path) for role, path in form.paths.items()}
        return form.nested({**parts, "camera": change(parts["camera"])})

    boxes = {role: leaves_of(env.observation_space)[path] for role, path in form.paths.items()}
    sample = change(lamp(0))
    bounds = (0, 255) if form.wrapper == "resize" else (-np.inf, np.inf)
    boxes["camera"] = spaces.Box(*bounds, sample.shape, sample.dtype)
    return gymnasium.wrappers.TransformObservation(env, of_all, as_space(form.nested(boxes)))


class Policy(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form

    def colour(self, picture, wrapper):
        """(N, 3): the middle of the lamp, from 0 to 1."""
        form, picture = self.form, picture.float()
        if wrapper == "standardise":
            return picture[:, SIDE // 2, SIDE // 2] * torch.tensor(DEVIATION) + torch.tensor(MEAN)
        picture = picture.reshape(-1, SIDE, SIDE, 3) if form.layout == "flat" else picture
        picture = picture.permute(0, 2, 3, 1) if form.layout == "first" else picture
        low, high, _ = RANGES[form.range]
        middle = 3 * SIDE // 4 if wrapper == "resize" else SIDE // 2
        return (picture[:, middle, middle] - low) / (high - low)

    def forward(self, obs):
        form = self.form
        parts = {role: part_at(obs, path) for role, path in form.paths.items()}
        parts = {role: part[:, -1] for role, part in parts.items()} if form.wrapper == "stack" else parts
        colour, state = self.colour(parts["camera"], form.wrapper), parts["state"]
        if form.goes_by == "colour":
            up = colour[:, 0] - colour[:, 1] > 0.2
        elif form.goes_by == "light":
            up = colour.mean(1) > 0.65
        elif form.goes_by == "photo":
            up = (colour - self.colour(parts["goal"], "none")).mean(1).abs() < 0.1
        else:
            up = state[:, 2] > 0.5
        units = torch.tensor(form.units, dtype=torch.float32)
        move = torch.stack([MOVE * (2 * up.float() - 1) * units[0], -0.1 * state[:, 1]], 1)
        action = move + state[:, :2] if form.absolute else move
        outputs = {"action": action, "value": state[:, 2:] + 0.5, "spread": 0 * action + 0.3}
        if form.outputs == "by name":
            return {"values": outputs["value"], "actions": action}
        return action if form.outputs == "action" else tuple(outputs[name] for name in form.outputs.split())


class Positional(nn.Module):
    """For ONNX. It touches every input, or the exporter would drop those that the policy ignores."""

    def __init__(self, form):
        super().__init__()
        self.policy, self.paths = Policy(form), list(form.paths.values())

    def forward(self, *parts):
        nothing = sum(0 * part.float().flatten(1)[:, :1] for part in parts)
        return tuple(one + nothing for one in leaves_in(self.policy(dict(zip(self.paths, parts)))))


def policy_in(form, folder):
    module = Policy(form)
    example = each_part(torch.tensor, one_row(wrapped(form).reset(seed=0)[0]))
    if form.format == "function":
        return lambda obs: each_part(torch.Tensor.numpy, module(each_part(torch.tensor, obs)))
    if form.format == "script":
        torch.jit.trace(module, (example,), strict=False).save(folder / "policy.pt")
        return f"torch:{folder}/policy.pt"
    if form.format == "module":
        return module
    paths = list(form.paths.values())
    names = paths if form.format == "onnx" else [f"input_{number}" for number in range(len(paths))]
    parts, batch = tuple(part_at(example, path) for path in paths), {name: {0: "N"} for name in names}
    torch.onnx.export(Positional(form), parts, folder / "a.onnx", input_names=names, dynamic_axes=batch, dynamo=False)
    return folder / "a.onnx"


def recording_of(form, path):
    env, raw, acting = wrapped(form), Arm(form), Policy(replace(form, outputs="action"))
    rows, actions = [], []
    for episode in range(EPISODES):
        obs, raw_obs = env.reset(seed=episode)[0], raw.reset(seed=episode)[0]
        for _ in range(STEPS):
            rows.append(raw_obs if form.recorded == "raw" else obs)
            actions.append(acting(each_part(torch.tensor, one_row(obs)))[0].numpy())
            obs, raw_obs = env.step(actions[-1])[0], raw.step(actions[-1])[0]
    arrays = {name: np.stack([part_at(row, name) for row in rows]) for name in form.paths.values()}
    steps = np.arange(len(rows))
    if form.recorded == "alone, as D4RL":
        np.savez_compressed(path, **arrays, actions=actions, terminals=steps % STEPS == STEPS - 1)
    else:
        np.savez(path, **arrays, action=actions, episode=steps // STEPS)
    return path


def answers(form, folder, **told):
    """By command: whether it passes, and what it says of each change: True if that is tolerated, or None."""
    policy, recording = policy_in(form, folder), recording_of(form, folder / "a.npz")
    inspector = Inspector(policy, functools.partial(wrapped, form), **told)
    played = inspector.shortcuts(factors=FACTORS, fail_under=0.75, episodes=40)
    if form.recorded.startswith("alone"):
        inspector = Inspector(policy, recording, **told)
    watched = inspector.forecast(recording=recording, factors=FACTORS, fail_under=0.75)
    clear = played["control"]["registers"]
    outcomes = {
        name: {"holds": clear or None, "fails": False}.get(one["outcome"]) for name, one in played["factors"].items()
    }
    calls = {name: {"safe": True, "breaks": False}.get(one["call"]) for name, one in watched["factors"].items()}
    return {"shortcuts": (played["passed"], outcomes), "forecast": (watched["passed"], calls)}


@functools.cache
def plain_answers(goes_by):
    with tempfile.TemporaryDirectory() as folder:
        return answers(Form.plain(goes_by), Path(folder))


def true_lines(form, error):
    """Of the lines that a refusal prints, the keywords of those that are true of `form`."""
    roles = {path: role for role, path in form.paths.items()}
    facts = {"range": list(RANGES[form.range][:2]), "channels": "rgb", "layout": f"channels_{form.layout}"}
    told = {}
    for key, text in re.findall(r"\(in Python, (\w+)=(.*)\)", str(error)):
        value = json.loads(text)
        if key == "outputs" and value == form.outputs.split():
            told[key] = value
        for name, entries in value.items() if key == "inputs" else ():
            if entries.items() <= {**facts, "role": roles[name]}.items():
                told.setdefault(key, {})[name] = entries
    assert told, error
    return told


def outcome_of(seed, folder):
    form = Form.drawn(seed)
    try:
        found, outcome = answers(form, folder), "agrees"
    except UserError as error:
        print(seed, error)
        found, outcome = answers(form, folder, **true_lines(form, error)), "refused"
    plain = plain_answers(form.goes_by)
    for command, (passed, tolerated) in found.items():
        wrongly = [name for name, one in tolerated.items() if one and not plain[command][1][name]]
        assert not passed and not wrongly, f"{command} gives a false all-clear to {form}"
    assert found == plain, (found, form)
    return outcome


@pytest.mark.parametrize("goes_by", BREAKS)
def test_the_plain_form_gets_the_true_answer(goes_by):
    breaks = BREAKS[goes_by]
    true = (False, {name: None if breaks is None else name != breaks for name in FACTORS})
    assert plain_answers(goes_by) == {"shortcuts": true, "forecast": true}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("seeds", "most_refused"),
    [([*range(14), 38, 287], 1), pytest.param(range(500), 50, marks=pytest.mark.slow)],
    ids=["16", "500"],
)
def test_equivalent_forms_get_the_plain_forms_answer(seeds, most_refused, tmp_path):
    tally = collections.Counter(outcome_of(seed, tmp_path) for seed in seeds)
    print(dict(tally))
    assert tally["refused"] <= most_refused
