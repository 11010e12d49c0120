"""`Inspector`: the maps, pages, audit and shortcuts of any policy on any environment."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.files import user_path
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.contracts.tree import Tree
from isaac_maskppo.explain.adapters.arrays import as_observation
from isaac_maskppo.explain.adapters.environments import Segmentation
from isaac_maskppo.explain.adapters.opening import open_task
from isaac_maskppo.explain.adapters.recordings import is_recording
from isaac_maskppo.explain.audit.procedure import AuditOptions, run_audit
from isaac_maskppo.explain.evaluation import budget_of
from isaac_maskppo.explain.maps.methods import Named, choose_methods, pixel_maps_by
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions, run_shortcuts
from isaac_maskppo.explain.showing import ExplainOptions, explain
from isaac_maskppo.explain.subject import PlayOptions, Stage, Subject
from isaac_maskppo.staging import Source, departures_of


class Inspector:
    """docs/inspect.md lists the kinds of policy and environment. The methods take their command's keys."""

    def __init__(self, policy: object, env: object, segmentation: Segmentation | None = None) -> None:
        self._source, self._env, self._segmentation = Source.of(policy), env, segmentation
        if is_recording(env) and segmentation is not None:
            raise UserError("A recording's segmentation goes in its .npz, as an array of that name.")
        self._stage = self._source.watching(user_path(str(env))) if is_recording(env) else self._playing()
        with self._stage.opened(PlayOptions(), 1) as subject:  # so that a mismatch shows now
            self._subject = Subject(subject.task, subject.agent)
            self.cameras = [camera.name for camera in self._subject.grids]

    def maps(
        self, obs: object, methods: Sequence[Named] | None = None, branch: str = "policy"
    ) -> dict[str, dict[str, np.ndarray]]:
        """By method and camera: (N, H, W). A policy with a memory sees each observation as an episode's first."""
        if branch not in ("policy", "value"):
            raise UserError(f"branch={branch!r} will not do. Give policy or value.")
        subject, found = self._subject, {}
        batch = obs["obs"] if isinstance(obs, dict) and list(obs) == ["obs"] and isinstance(self._env, Task) else obs
        probes = subject.probes(as_observation(batch, subject.task.observation_space), None)
        for method in choose_methods([methods] if isinstance(methods, str) else methods, subject.agent, False).methods:
            maps = {probe.camera.name: getattr(pixel_maps_by(method, probe), branch) for probe in probes}
            if all(one is not None for one in maps.values()):
                found[method.name] = {camera: one.numpy() for camera, one in maps.items()}
            elif methods:
                raise UserError(f"{method.name} has no {branch} map of this policy. Leave it out of methods.")
        return found

    def explain(
        self, out: str | Path, recording: str | Path | None = None, against: object = None, **keys: object
    ) -> Record:
        options, stage = ExplainOptions.parse(keys), self._staged(recording)
        other = (
            None if against is None else Source.of(against).stage(stage.task_name, stage.budget, stage.open_task, None)
        )
        with stage.opened(options, options.sizes(stage)[1]) as subject:
            return explain(stage, subject, out, options, other)

    def audit(self, out: str | Path, recording: str | Path | None = None, **keys: object) -> Tree:
        return run_audit(self._staged(recording), out, AuditOptions.parse(keys))

    def shortcuts(self, out: str | Path, **keys: object) -> Tree:
        """With `fail_under`, the result's `passed` says what the command's exit status would."""
        return run_shortcuts(self._stage, out, ShortcutOptions.parse(keys))

    def _staged(self, recording: str | Path | None) -> Stage:
        if recording is None:
            return self._stage
        return self._source.watching(user_path(recording), self._subject.task.observation_space)

    def _playing(self) -> Stage:
        env, departures = self._env, None

        def opened(num_envs: int, steps: int | None) -> Task:
            return open_task(env, num_envs, steps, self._segmentation)

        own_name = getattr(env, "__name__", type(env).__name__)  # a class or a function has one of its own
        name = env if isinstance(env, str) else getattr(getattr(env, "spec", None), "id", own_name)
        if isinstance(env, Task) and (section := getattr(env, "cfg", None)):
            name, departures = section["name"], departures_of(section, section["name"])
        return self._source.stage(name, budget_of(env), opened, departures)._replace(borrowed=isinstance(env, Task))
