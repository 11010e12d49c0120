"""`Monitor`, its file, and the steps of `maskppo monitor`."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Iterator, Mapping, NamedTuple, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Sampling, has_ability
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import ACTION_MASKS, Camera, Conversion, Observation, each, named
from isaac_maskppo.contracts.recording import INSTRUCTION
from isaac_maskppo.contracts.setup_options import SetupOptions
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.monitor.procedure import STEP_LIMIT, Fitted, MonitorOptions, check_monitor, fit_monitor
from isaac_maskppo.explain.monitor.risk import Reasons, RiskModel, picture_of
from isaac_maskppo.explain.monitor.signals import SignalReader
from isaac_maskppo.explain.setup import setup_as_text
from isaac_maskppo.explain.statewise import StateWiseCritics
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.inspector import load_subject
from isaac_maskppo.policies.format import PolicySpaces, Recurrence
from isaac_maskppo.policies.formats import adapt, digest_of_weights, format_of
from isaac_maskppo.policies.introspection.trial_frames import agree
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.reports.monitor import FILES, monitor_as_text, write_monitor
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.sources.recordings.stores import is_recording
from isaac_maskppo.utils.arrays import as_observation, as_tensor, space_as_tree, space_of_tree
from isaac_maskppo.utils.files import user_path, write_atomically
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.tree import Tree

FORMAT, VERSION = "isaac_maskppo monitor", 2
TOLERANCE = 0.02  # between a policy's outputs on two devices


class MonitorOutput(NamedTuple):
    action: Tensor  # the policy's own
    risk: Tensor  # float (N,): mostly below 1 in a usual success
    alarm: Tensor  # bool (N,): whether the risk is above the threshold


class Monitor:
    """Plays a policy, and warns when an episode is going wrong. It never changes an action. See docs/monitor.md."""

    _risks: list[float]  # of each row, at the latest step

    def __init__(self, reader: SignalReader, model: RiskModel, policy: Tree) -> None:
        """Use `fit` or `load`. `policy` says how the policy is called, and how it is recognised."""
        self._reader, self._model, self._policy = reader, model, policy
        self._space = space_of_tree(policy["observation_space"])
        self.reset()

    @property
    def threshold(self) -> float:
        """The risk above which the alarm is raised."""
        return self._model.threshold

    @classmethod
    def fit(cls, policy: object, env: object, false_alarms: float = 0.1, **keys: object) -> Monitor:
        """Learns what the policy's successful episodes are like.

        Args:
            policy: As for `Inspector`.
            env: As for `Inspector`. All the episodes of a recording are taken to be successes.
            false_alarms: The share of successful episodes that may raise the alarm.
            **keys: Those of `maskppo monitor`, such as `episodes`, `seed`, `least_score` and `inputs`.

        Raises:
            UserError: If too few episodes succeed to set a threshold for that share.
        """
        told = SetupOptions.parse({key: keys.pop(key) for key in SetupOptions.model_fields if key in keys})
        options = MonitorOptions.parse({**keys, "false_alarms": false_alarms})
        subject = replace(load_subject(policy), env=env, told=told)
        subject = subject.watching(user_path(str(env))) if is_recording(env) else subject
        subject = subject.only(options.episode)
        episodes, _ = options.sizes(subject.budget, tested=False)
        with _opened(subject, options, episodes) as opened:
            fitted = fit_monitor(opened, options, episodes)
            if options.least_score is None and fitted.least_score is not None:
                warn(f"The environment reports no success, so least_score={fitted.least_score:.3g} counts as one.")
            return cls.of_fitted(opened, fitted)

    @classmethod
    def load(cls, path: str | Path, policy: object) -> Monitor:
        """Opens a monitor's file, or the `out` of `maskppo monitor`, for the policy that it was fitted to."""
        return cls.for_subject(path, load_subject(policy))

    @classmethod
    def for_subject(cls, path: str | Path, subject: Subject) -> Monitor:
        """As `load`, for a policy that is already open."""
        file = monitor_file(path)
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)  # which runs no code
        except Exception as error:  # a damaged file can raise nearly anything
            reason = getattr(error, "strerror", None) or "it is damaged, or holds Python objects"
            raise UserError(f"Cannot read the monitor {file}: {reason}. `maskppo monitor` writes one.") from None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise UserError(f"{file} is not a monitor. `maskppo monitor` writes one.")
        if saved.get("version") != VERSION:
            raise UserError(f"{file} is from another release of isaac_maskppo. Use that, or fit the monitor again.")
        policy, model = saved["policy"], _model_of(saved["model"])
        another = f"{file} was fitted to another policy. Give that one, or fit a monitor to this one."
        if len({policy["weights"], digest_of_weights(subject.policy)} - {None}) > 1:
            raise UserError(another)
        with seeded(0):
            try:
                agent = _agent_of(subject, policy)
            except UserError as error:
                raise UserError(f"{another} {error}") from None
            reader = SignalReader(agent, [Camera(**one) for one in policy["cameras"]], policy["example"])
            answers, theirs = _answers(agent, policy["example"]), policy["answers"]
        is_alike = answers.shape == theirs.shape and (not answers.numel() or agree(theirs, answers, TOLERANCE))
        if reader.names != model.names or not is_alike:
            raise UserError(another)
        return cls(reader, model, policy)

    def save(self, path: str | Path) -> None:
        """Writes tensors and plain values only. They include pictures from the episodes that it was fitted on."""
        model = {one.name: getattr(self._model, one.name) for one in fields(RiskModel)}
        model = {key: torch.from_numpy(one) if isinstance(one, np.ndarray) else one for key, one in model.items()}
        model["pictures"] = [[one.decode("latin-1") for one in stage] for stage in self._model.pictures]
        model["critics"] = self._model.critics and self._model.critics.state_dict()
        contents = {"format": FORMAT, "version": VERSION, "policy": self._policy, "model": model}
        write_atomically(user_path(path), lambda file: torch.save(contents, file))

    def act(self, obs: object) -> MonitorOutput:
        """Takes a batch of observations, in the environment's own layout. A recording's names for them will do too."""
        self._obs = as_observation(self._as_named_by_the_policy(obs), self._space)
        if isinstance(obs, Mapping) and (extras := obs.keys() & {ACTION_MASKS, INSTRUCTION}):
            self._obs = {**named(self._obs), **{key: as_tensor(obs[key]) for key in extras}}
        action = self._reader.act(self._obs).action
        steps = self._reader.steps
        unusual = self._model.unusual(self._reader.signals, steps).tolist()
        earlier = [self._risks[row] if step else 0.0 for row, step in enumerate(steps.tolist())]
        self._risks = list(map(self._model.next_risk, earlier, unusual))
        risk = np.array(self._risks, np.float32)
        is_quiet = risk <= self.threshold  # which NaN is not
        return MonitorOutput(action, torch.from_numpy(risk), torch.from_numpy(~is_quiet))

    def reset(self, done: object = None) -> None:
        """Begins a new episode, for the policy's memory too, where `done` (N,) is set. With no argument, everywhere."""
        ended = None if done is None else as_tensor(done).flatten()
        if ended is not None and len(self._reader.steps) not in (0, len(ended)):
            raise UserError(f"done has {len(ended)} entries. Give one for each of {len(self._reader.steps)} rows.")
        self._reader.reset(ended)

    def explain(self, row: int = 0) -> Reasons:
        """Says why one row of the latest `act` had its risk. Call it before that row's `reset`."""
        reader = self._reader
        if not 0 <= row < len(reader.steps) or reader.steps[row] < 0:
            raise UserError(f"Row {row} has no latest step to explain. Call explain() after act(), and before reset().")
        picture = picture_of(self._obs, row, reader.cameras) if reader.cameras else None
        return self._model.reasons(reader.signals[row], int(reader.steps[row]), picture)

    def follow(self, moment: Moment) -> Tensor:
        """The risk (N,) at a moment of somebody else's play, whose random numbers it leaves as they are."""
        self.reset(moment.time == 0)
        with seeded(0):
            return self.act(moment.obs).risk

    @classmethod
    def of_fitted(cls, opened: Inspection, fitted: Fitted) -> Monitor:
        """The monitor that `fit_monitor` has fitted on an opened inspection."""
        given, example = opened.given, each(Tensor.cpu, fitted.example)
        recording = opened.task if isinstance(opened.task, Recording) else None
        policy = {
            "stored_as": {name: key for name, key in recording.stored_as.items() if key != name} if recording else {},
            "fixed": recording.fixed if recording else {},
            "observation_space": space_as_tree(given.observation_space),
            "native_space": space_as_tree(given.native_space),
            "action_space": None if given.reader.space is None else space_as_tree(given.reader.space),
            "pictures": [asdict(one) for one in given.cameras],
            "cameras": [asdict(one) for one in opened.setup.cameras],
            "conversions": [[asdict(one.given), asdict(one.taken)] for one in given.conversions],
            "outputs": given.reader.roles,
            "is_choice": opened.setup.action.kind == "choice",
            "instruction": given.instruction,
            "weights": digest_of_weights(opened.subject.policy),
            "example": example,
            "answers": _answers(opened.agent, example),
        }
        return cls(fitted.reader, fitted.model, policy)

    def _as_named_by_the_policy(self, obs: object) -> object:
        """Adds the policy's name for each input that has a recording's, and any that the recording did without."""
        stored_as, fixed = self._policy["stored_as"], self._policy["fixed"]
        if not (stored_as or fixed) or not isinstance(obs, Mapping):
            return obs
        parts = {**{name: obs[key] for name, key in stored_as.items() if key in obs}, **obs}
        count = max((len(parts[name]) for name in named(self._policy["example"]) if name in parts), default=0)
        return {**{name: one.expand(count, *one.shape[1:]) for name, one in fixed.items()}, **parts}


def run_monitor(subject: Subject, options: MonitorOptions, out: str) -> None:
    """Fits a monitor, tests it on other episodes, and writes it into `out` with its page."""
    subject = subject.only(options.episode)
    episodes, tested = options.sizes(subject.budget, tested=True)
    if tested < 1:
        raise UserError(f"episodes={episodes} leaves none to test the monitor on. Lower episodes.")
    writer = Writer("monitor", options.overwrite, options, subject.inputs)
    with output_folder(out, FILES, writer) as folder, _opened(subject, options, episodes) as opened:
        print(f"Fitting on {episodes} episodes, and testing on {tested} others.", flush=True)
        fitted = fit_monitor(opened, options, episodes)
        Monitor.of_fitted(opened, fitted).save(folder / "monitor.pth")
        result, watched = check_monitor(opened, options, fitted, episodes if subject.budget.distinct else 0, tested)
        write_monitor(folder, subject.name, result, watched)
    print(f"\nWrote {out}/monitor.pth, monitor.html and monitor.json")
    print(f"\n{setup_as_text(result['setup'])}\n\n{monitor_as_text(result)}")


def monitor_file(path: str | Path) -> Path:
    return user_path(path) / "monitor.pth" if user_path(path).is_dir() else user_path(path)


@contextmanager
def _opened(subject: Subject, options: MonitorOptions, episodes: int) -> Iterator[Inspection]:
    subject.check_distinct(episodes)
    if subject.recording and options.least_score is not None:
        raise UserError("A recording has no scores, and all its episodes count as successes. Leave out least_score.")
    with Inspection.opened(subject, options, episodes, None if subject.recording else STEP_LIMIT) as opened:
        yield opened


def _agent_of(subject: Subject, saved: Tree) -> Agent:
    """Calls the policy as it was called in fitting, with no environment at hand."""
    space, actions = space_of_tree(saved["observation_space"]), saved["action_space"]
    action_space: spaces.Space | None = actions and space_of_tree(actions)
    task = cast(Task, SimpleNamespace(observation_space=space))
    policy = format_of(subject.policy).prepared(subject.policy, task, action_space)
    reader = OutputReader(action_space, saved["outputs"], saved["is_choice"])
    given = PolicySpaces(
        observation_space=space,
        native_space=space_of_tree(saved["native_space"]),
        cameras=[Camera(**one) for one in saved["pictures"]],
        example=saved["example"],
        reader=reader,
        recurrence=Recurrence(policy, reader.memory_place),
        instruction=saved["instruction"],
        file=subject.file,
        conversions=[Conversion(Camera(**given), Camera(**taken)) for given, taken in saved["conversions"]],
    )
    return adapt(policy, given).agent


def _answers(agent: Agent, example: Observation) -> Tensor:
    """A policy's outputs for the example, by which even a black box is recognised. Empty if they never repeat."""
    if not has_ability(agent, Agent):
        return torch.zeros(0)
    return (agent.with_seed(0) if isinstance(agent, Sampling) else agent).respond(example, None).scores.float().cpu()


def _model_of(saved: Tree) -> RiskModel:
    model: Tree = {key: one.numpy() if isinstance(one, Tensor) else one for key, one in saved.items()}
    model["pictures"] = [[one.encode("latin-1") for one in stage] for stage in saved["pictures"]]
    model["critics"] = saved["critics"] and StateWiseCritics.from_state_dict(saved["critics"])
    return RiskModel(**model)
