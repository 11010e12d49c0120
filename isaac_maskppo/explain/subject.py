"""`Subject`: a policy with its environment or recording, before either has been tried."""

from __future__ import annotations

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple, Optional, Sequence, TypedDict

from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.observation import BARE, Record, cameras_of
from isaac_maskppo.contracts.recording import Store, is_picture
from isaac_maskppo.contracts.setup_options import SetupOptions
from isaac_maskppo.contracts.task import Budget, Task
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.explain.evaluation import budget_of
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.policies.formats import digest_of_weights, format_of, open_policy, stored_policy
from isaac_maskppo.sources.environments.opening import name_of, open_task
from isaac_maskppo.sources.environments.task import Segmentation, environments_of
from isaac_maskppo.sources.environments.wrappers import Layer, Normaliser, kept_as_they_are, layers_around, normalises
from isaac_maskppo.sources.recordings.fitting import Input, inputs_in, sized_by
from isaac_maskppo.sources.recordings.folders import PICTURES
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.sources.recordings.stores import open_store
from isaac_maskppo.utils.files import digest_of
from isaac_maskppo.utils.privacy import without_private_paths

TARGET_SIDE = 128  # pixels, for an ONNX file that takes any size


class Provenance(TypedDict, total=False):
    """What every page and JSON file records of how it was made."""

    version: str
    policy: str
    sha256: Optional[str]
    departures: Optional[Record]
    task: str
    simulator: str
    seed: int
    step_limit: Optional[int]
    against: Record


class Lineage(NamedTuple):
    """How a checkpoint of ours was trained. Its arguments are not yet quoted for a shell."""

    trained_on: Sequence[str]  # the changes, by their names in `shortcuts`
    folder: Path  # its run's, or else where one of its name would be
    arguments: Sequence[str]  # that a command needs beside its name, such as for its own code
    # For some changes: the arguments that train it on, and how long that takes, in words. None if our trainer cannot.
    fine_tuning: Optional[Callable[[Sequence[str]], tuple[Sequence[str], str]]]


class Played(NamedTuple):
    """What a policy is given in its environment. A recording is made to look the same."""

    inputs: Mapping[str, Input]
    layers: Sequence[Layer]  # of its wrappers


@dataclass(frozen=True)
class Subject:
    """What is to be inspected. Each analysis wants its own number of environments, so `env` is not built yet."""

    policy: object  # anything that a `PolicyFormat` knows
    env: object = None  # anything that `open_task` takes, or an `UnopenedRecording`
    told: SetupOptions = field(default_factory=SetupOptions)
    segmentation: Segmentation | None = None
    departures: Record | None = None  # from the task's default settings. None where we know of no defaults
    name: str = "The policy"  # for a page's heading
    given: str = "The policy"  # as the user named it
    file: Path | None = None  # the policy's
    sha256: str | None = None  # of its file, or else of its weights
    own_pictures: Callable[[], Mapping[str, Tensor]] = dict  # inputs that it always had, and that a recording lacks
    normaliser: Normaliser | None = None  # that it was trained behind
    recording: Path | None = None  # that it is `watching`
    stated: Mapping[str, Input] = field(default_factory=dict)  # the inputs that the recording is fitted to
    lineage: Lineage | None = None
    typed: Sequence[str] | None = None  # the command's arguments. None in Python
    deadline: float = math.inf  # by `time.monotonic`, after which no more is played

    @classmethod
    def of(cls, policy: object, device: str = "auto") -> Subject:
        """Names and digests a policy: an object, or a text that `open_policy` takes. It has no `env` yet."""
        file = None
        if isinstance(policy, (str, Path)):
            name = given = str(policy)
            policy = open_policy(given, device)
            if stored := stored_policy(given):
                file, name = stored[1], stored[0].title(stored[1])
        else:
            own = policy[0] if isinstance(policy, tuple) and policy else policy
            name = given = getattr(own, "__name__", type(own).__name__)
        kind = format_of(policy)
        normaliser, policy = kind.normaliser(policy), kind.taken(policy)
        sha256 = digest_of(file) if file else digest_of_weights(policy)
        pictures = partial(kind.own_pictures, policy)
        return cls(
            policy, name=name, given=given, file=file, sha256=sha256, own_pictures=pictures, normaliser=normaliser
        )

    def beside(self, other: Subject) -> Subject:
        """Another policy, with what the user has said of this one. A library says itself what its outputs are."""
        told = self.told if format_of(other.policy).converts else self.told.model_copy(update={"outputs": None})
        return replace(other, told=told, env=self.env)

    def watching(
        self, path: Path, like: Played | None = None, target: Callable[[int], Tensor] | None = None
    ) -> Subject:
        """The same policy on the recording at `path`.

        The recording is fitted to `like`, or else to what the policy is known or said to take. `target` gives a
        grasper's target picture, (side, side, 3) uint8, in place of its own.
        """
        store = open_store(path)
        kind = format_of(self.policy)
        like = None if kind.names_its_inputs else like
        if self.normaliser and not like:
            layers = layers_around(self.normaliser)
            like = Played(inputs_in(layers[-1].space, cameras_of(layers[-1].space)), layers)
        stated = sized_by(store, like.inputs if like else kind.inputs(self.policy) or self._shapes_told(store))
        for name, one in stated.items():
            # An array's frames may show a better guess of its channels to be right. Footage is made to fit the guess.
            guess = one.camera.kind if one.camera and store.is_footage else None
            stated[name] = one.read_as(name, self.told.of_input(name).channels or guess)

        def fixed() -> Mapping[str, Tensor]:
            if "target" not in stated:
                return {}
            return {"target": target(stated["target"].shape[0] or TARGET_SIDE)} if target else self.own_pictures()

        unopened = UnopenedRecording(store, stated, fixed, self.told.fit, like.layers if like else ())
        return replace(self, env=unopened, recording=path, stated=stated, segmentation=None, departures=None)

    def only(self, episodes: Sequence[int] | None) -> Subject:
        """The same on just those episodes of its recording, or on all if none are named."""
        if not episodes:
            return self
        if not isinstance(self.env, UnopenedRecording):
            raise UserError("Here, episode chooses among a recording's episodes. Leave it out, or give recording=.")
        return replace(self, env=self.env._replace(store=self.env.store.only(episodes)))

    def _shapes_told(self, store: Store) -> Mapping[str, Input]:
        """The recording's own inputs, if the user says that the policy takes a picture of another shape."""
        columns = {name: one for name, one in store.columns.items() if name not in (store.action, *store.extras)}
        columns = {BARE: next(iter(columns.values()))} if len(columns) == 1 else columns
        reshaped = {
            name: Input(tuple(shape))
            for name, one in columns.items()
            if (shape := self.told.of_input(name).shape) and is_picture(one.shape) and tuple(shape) != one.shape
        }
        return {**{name: Input(one.shape) for name, one in columns.items()}, **reshaped} if reshaped else {}

    @contextmanager
    def built_task(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Task]:
        """`env`, sized for `episodes` of at most `options.game_steps`, or else `steps`. It closes what it builds."""
        num_envs = options.envs_for(episodes, self.budget)
        with ExitStack() as stack:
            stack.enter_context(kept_as_they_are(self.env))
            step_limit, may_copy = options.game_steps or steps, options.num_envs is not None
            task = open_task(self.env, num_envs, step_limit, self.segmentation, may_copy, self.file)
            if task is not self.env:
                stack.callback(task.close)
            environments = environments_of(task)
            if self.normaliser and not normalises(environments):
                raise UserError(
                    "This model was trained behind VecNormalize, and the environment has none. Give model.get_env(), "
                    "or model.policy if the environment already scales its observations alike."
                )
            stack.enter_context(kept_as_they_are(*environments))
            yield task

    @property
    def inputs(self) -> list[object]:
        """Whatever may name a file that it reads, for a `Writer`."""
        frames = [one for one in self.recording.glob("*") if one.suffix.lower() in PICTURES] if self.recording else []
        return [self.given, self.recording, frames, getattr(self.env, "cfg", None)]

    @property
    def identity(self) -> Record:
        """What another policy's provenance records of this one, if the two are compared."""
        return {"policy": without_private_paths(self.given), "sha256": self.sha256}

    @property
    def task_name(self) -> str:
        return self.recording.name if self.recording else name_of(self.env)

    @property
    def budget(self) -> Budget:
        return budget_of(self.env)

    def check_distinct(self, episodes: int | None) -> None:
        """Refuses more episodes than the task has different ones."""
        if (distinct := self.budget.distinct) and (episodes or 0) > distinct:
            if self.budget.is_recorded:
                raise UserError(f"The recording has {counted(distinct, 'episode')}. Lower episodes.")
            raise UserError(f"Only {distinct} of this task's episodes differ, and more would repeat. Lower episodes.")

    def provenance(self, task: Task | Recording, seed: int) -> Provenance:
        """How a result that was played on `task` from `seed` was made."""
        return {
            "version": VERSION,
            "policy": without_private_paths(self.given),
            "sha256": self.sha256,
            "departures": self.departures,
            "task": self.task_name,
            "simulator": task.backend,
            "seed": seed,
            "step_limit": getattr(task, "step_limit", None),
        }
