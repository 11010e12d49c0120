"""`Inspector`, and the steps that it shares with the commands: claim the output, analyse, and write."""

from __future__ import annotations

import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import ContextManager, Mapping, Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.setup_options import SetupOptions
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.explain.audit.procedure import AuditOptions, audit
from isaac_maskppo.explain.audit.result import AuditResult
from isaac_maskppo.explain.episodes import ExplainOptions, ExplainResult, explain_episodes, plan_episodes
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.explain.forecast.procedure import forecast
from isaac_maskppo.explain.forecast.result import ForecastResult
from isaac_maskppo.explain.frames import Following, Intent
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import EMPTY, Named, choose_methods, pixel_maps_by
from isaac_maskppo.explain.options import PartOptions, PlayOptions
from isaac_maskppo.explain.setup import SetupRecord, setup_as_text
from isaac_maskppo.explain.shortcuts.result import ShortcutsResult
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions, find_shortcuts
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.overview import InspectOptions, run_inspect
from isaac_maskppo.policies.formats import is_policy_name
from isaac_maskppo.reports import audit as audit_report
from isaac_maskppo.reports import forecast as forecast_report
from isaac_maskppo.reports import shortcuts as shortcuts_report
from isaac_maskppo.reports.explorer import EPISODE_FILES, explanation_files, write_explanation
from isaac_maskppo.reports.outputs import Writer, check_folder, output_folder
from isaac_maskppo.reports.overview import InspectResult
from isaac_maskppo.reports.tables import notable
from isaac_maskppo.sources.environments.task import Segmentation
from isaac_maskppo.sources.recordings.stores import is_recording
from isaac_maskppo.utils.arrays import as_observation
from isaac_maskppo.utils.files import user_path


class Inspector:
    """The maps, pages, audit, shortcuts and forecast of any policy. docs/inspect.md lists the kinds that it takes.

    Args:
        policy: A torch module, a function of numpy batches, a Stable-Baselines3 model, an rl-games player, an
            RSL-RL runner or model, a LeRobot `(policy, preprocessor, postprocessor)`, one of ours, or a text as for
            `checkpoint=` or `policy=`.
        env: A Gymnasium id, environment or vector environment, a function that makes one, an Isaac Lab
            environment, a task from `make`, or the path of a recording.
        segmentation: Where the target is, so that pointing can be scored. A key of `info`, or a function of a batch of
            observations. Either gives booleans of the picture's size, or a dictionary of them by camera.
        channels: Short for the `channels` of every picture in `inputs`, or a dictionary of them by picture.
        fit: How a recording of another shape is fitted to the policy: `crop` (the default), `pad` or `stretch`.
        inputs: What some inputs are, by name: `camera`, `goal`, `labels`, `state` or `text`, or a dictionary of `role`,
            `shape`, `layout`, `channels`, `stack` and `range`. It is needed only where two readings fit.
        outputs: What the policy returns, in order: `action`, `logits`, `spread`, `value`, `memory` or `other`.
        actions: `choice`, `delta` or `absolute`, or a dictionary of `kind`, `joints` and `scale`.
        success: Whether the environment's `is_success` is read at the `last` step (the default) or at `any`.
        surface: Where the table or background is, if it is not found well: a picture that is white there, or a function
            from frames (N, 3, H, W) to booleans (N, H, W). Or a dictionary of those, by camera.
        instruction: The task in words, for a policy that takes it, in place of the recording's or environment's.

    Attributes:
        setup: What each input and output was taken to be. Print it to read it.
        cameras: The names of the pictures that get maps.

    Raises:
        UserError: At once, if the policy and the environment do not go together.
    """

    def __init__(
        self,
        policy: object,
        env: object,
        segmentation: Segmentation | None = None,
        channels: str | Mapping[str, str] | None = None,
        fit: str | None = None,
        *,
        inputs: Mapping[str, str | Mapping[str, object]] | None = None,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        actions: str | Mapping[str, object] | None = None,
        success: str | None = None,
        surface: object = None,
        instruction: str | None = None,
    ) -> None:
        keys = {"inputs": inputs, "outputs": outputs, "actions": actions, "success": success, "surface": surface}
        told = SetupOptions.parse({**keys, "channels": channels, "fit": fit, "instruction": instruction})
        subject = replace(load_subject(policy), env=env, segmentation=segmentation, told=told)
        self._recording = str(env) if is_recording(env) else None
        if self._recording and segmentation is not None:
            raise UserError("A recording's segmentation goes in its .npz, as an array of that name.")
        if isinstance(env, Task) and (section := getattr(env, "cfg", None)):
            from isaac_maskppo.training.inspecting import played_on  # only our own tasks need Hydra

            subject = played_on(subject, section)
        self._subject = subject
        first = subject.watching(user_path(self._recording)) if self._recording else subject
        with Inspection.opened(first, PlayOptions(), 1) as self._opened:  # so that a mismatch shows now
            self.cameras = [camera.name for camera in self._opened.grids]
            self.setup = self._opened.setup

    def inspect(self, out: str | Path, recording: str | Path | None = None, **keys: object) -> InspectResult:
        """Says on one page what the policy looks at, whether that map is true, what breaks it, and what to do next.

        Args:
            out: The folder for `index.html`, and for the detailed pages that it links to.
            recording: A video, folder of frames, `.npz` or LeRobot dataset to watch in place of the environment.
            **keys: Those of `maskppo inspect`, such as `minutes`, `factors` and `seed`.

        Returns:
            What `inspect.json` holds: the four `answers`, and the result of each analysis.
        """
        return run_inspect(self._on(recording, keys), InspectOptions.parse(keys), out)

    def maps(
        self,
        obs: object,
        methods: Sequence[Named] | None = None,
        branch: str = "policy",
        chunk_step: int | None = None,
        joint: int | str | None = None,
    ) -> dict[str, dict[str, np.ndarray]]:
        """Saliency maps of some observations. A policy with a memory sees each one as an episode's first.

        Args:
            obs: A batch of N, in the environment's own layout.
            methods: Names, `Method`s or their functions. By default, all that the policy allows.
            branch: `policy` for the maps of the action, or `value`.
            chunk_step: Explain only that step of a chunk of actions, from 0.
            joint: Explain only that joint, by its name or its number from 0.

        Returns:
            By method and then by camera, floats (N, H, W) at the picture's size.
        """
        if branch not in ("policy", "value"):
            raise UserError(f"branch={branch!r} will not do. Give policy or value.")
        opened = self._opened.explaining(PartOptions.parse({"chunk_step": chunk_step, "joint": joint}).part)
        if isinstance(obs, dict) and list(obs) == ["obs"] and isinstance(opened.subject.env, Task):
            obs = obs["obs"]
        probes = opened.probes(as_observation(obs, opened.task.observation_space), None)
        found = {}
        chosen, skipped = choose_methods([methods] if isinstance(methods, str) else methods, opened.agent, False)
        for one in opened.checked(chosen, skipped):
            if one["outcome"] == "left out":
                warn(one["detail"])
        for method in chosen:
            maps = {probe.camera.name: getattr(pixel_maps_by(method, probe), branch) for probe in probes}
            if all(one is not None for one in maps.values()):
                found[method.name] = {camera: one.numpy() for camera, one in maps.items()}
                if not any(one.any() for one in maps.values()):
                    warn(f"The {method.label} map shows nothing: {EMPTY}.")
            elif methods:
                raise UserError(f"{method.name} has no {branch} map of this policy. Leave it out of methods.")
        return found

    def explain(
        self, out: str | Path | None = None, recording: str | Path | None = None, against: object = None, **keys: object
    ) -> ExplainResult:
        """Plays episodes, and shows them with their maps on an offline page.

        Args:
            out: The folder for `index.html`, and each episode's video, strip and arrays. None writes nothing.
            recording: A video, folder of frames, `.npz` or LeRobot dataset to watch in place of the environment.
            against: A second policy, to show on the same episodes.
            **keys: Those of `maskppo explain`, such as `episodes`, `methods`, `outcome` and `seed`.

        Returns:
            What `explain.json` holds: the methods, and how each episode ended.
        """
        subject = self._on(recording, keys)
        options = ExplainOptions.parse(_for_output(out, keys))
        other = None if against is None else load_subject(against)
        with Inspection.opened(subject, options, options.sizes(subject.budget)[1]) as opened:
            return run_explain(opened, options, out, other)

    def audit(self, out: str | Path | None = None, recording: str | Path | None = None, **keys: object) -> AuditResult:
        """Tests which maps tell the truth about the policy.

        Args:
            out: The folder for `audit.html`, and its figures and tables. None writes nothing.
            recording: A video, folder of frames, `.npz` or LeRobot dataset to watch in place of the environment.
            **keys: Those of `maskppo audit`, such as `episodes`, `methods`, `checks` and `seed`.

        Returns:
            What `audit.json` holds. Its `verdict` has the conclusion, and the methods' ranking.
        """
        return run_audit(self._on(recording, keys), AuditOptions.parse(_for_output(out, keys)), out)

    def shortcuts(self, out: str | Path | None = None, against: object = None, **keys: object) -> ShortcutsResult:
        """Finds what will break the policy, by playing the same episodes with one change at a time.

        Args:
            out: The folder for `shortcuts.html`, and its chart and tables. None writes nothing.
            against: This policy before it was trained on, to compare with under each change.
            **keys: Those of `maskppo shortcuts`, such as `episodes`, `factors`, `fail_under` and `seed`.

        Returns:
            What `shortcuts.json` holds. Its `outcome` is `holds`, `fails` or `undecided`.
        """
        if against is None and keys.get("trained_on"):
            warn("trained_on has no effect without against.")
        other = None if against is None else load_subject(against)
        return run_shortcuts(self._on(None, keys), ShortcutOptions.parse(_for_output(out, keys)), out, other)

    def forecast(
        self, out: str | Path | None = None, recording: str | Path | None = None, against: object = None, **keys: object
    ) -> ForecastResult:
        """Says what will break the policy, by how far each change moves its actions on a recording.

        Args:
            out: The folder for `forecast.html`, and its chart and tables. None writes nothing.
            recording: A video, folder of frames, `.npz` or LeRobot dataset, if the inspector was given an environment.
            against: This policy before it was trained on, to compare each call with.
            **keys: Those of `maskppo forecast`, such as `factors`, `frames` and `fail_under`.

        Returns:
            What `forecast.json` holds. Each of its `factors` has a `call`: `safe`, `breaks` or `unsure`.
        """
        other = None if against is None else load_subject(against)
        return run_forecast(self._on(recording, keys), ForecastOptions.parse(_for_output(out, keys)), out, other)

    def _on(self, recording: str | Path | None, keys: dict[str, object]) -> Subject:
        """The subject of one analysis. It takes the keys of the setup out of `keys`."""
        told = SetupOptions.parse({key: keys.pop(key) for key in SetupOptions.model_fields if key in keys})
        subject = replace(self._subject, told=self._subject.told.overridden_by(told))
        if path := recording or self._recording:
            return subject.watching(user_path(path), self._opened.played)
        if told.fit:
            warn("fit has no effect without a recording.")
        return subject


def load_subject(policy: object, device: str = "auto") -> Subject:
    """As `Subject.of`, but it also takes the name of a checkpoint of ours, which it puts on `device`."""
    if not isinstance(policy, (str, Path)) or is_policy_name(str(policy)):
        return Subject.of(policy, device)
    from isaac_maskppo.training.inspecting import checkpoint_subject  # only our own checkpoints need the learners
    from isaac_maskppo.training.loading import open_checkpoint

    return checkpoint_subject(open_checkpoint(policy), str(policy), device)


def run_explain(
    opened: Inspection,
    options: ExplainOptions,
    out: str | Path | None,
    against: Subject | None = None,
    intent: Intent | None = None,
    monitor: Following | None = None,
) -> ExplainResult:
    """`explain_episodes` of an inspection, written into `out` unless that is None."""
    opened = opened.explaining(options.part)
    writer = Writer("explain", options.overwrite, options, opened.subject.inputs, against and against.inputs)
    if out is not None and options.outcome:  # the search for those episodes is long too
        check_folder(out, explanation_files((), options.video), writer)
    plan = plan_episodes(opened, options, intent)._replace(monitor=monitor)
    if out is None:
        with tempfile.TemporaryDirectory() as scratch:  # nothing would show the slow methods' maps
            return explain_episodes(opened, plan._replace(slow_frames=0), Path(scratch), against).result
    draft = output_folder(out, explanation_files(plan.numbers, options.video), writer, EPISODE_FILES)
    with draft as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        found = explain_episodes(opened, plan, Path(scratch), against)
        write_explanation(folder, found, options.video)
    print(setup_as_text(found.result["setup"]), *notable(found.result["checked"]), sep="\n")
    print(f"{found.result['finding']}\nOpen {out}/index.html")
    return found.result


def run_audit(subject: Subject, options: AuditOptions, out: str | Path | None) -> AuditResult:
    """`audit`, printed, and written into `out` unless that is None."""
    with _draft(out, audit_report.FILES, "audit", options, subject) as folder:
        found = audit(subject, options)
        if out and folder:
            has_shortcuts = (user_path(out) / "shortcuts.html").is_file()
            audit_report.write_audit(folder, subject.name, found, has_shortcuts)
    _print_report("audit", out, found.result["setup"], audit_report.audit_as_text(found.result))
    return found.result


def run_shortcuts(
    subject: Subject, options: ShortcutOptions, out: str | Path | None, against: Subject | None = None
) -> ShortcutsResult:
    """`find_shortcuts`, printed, and written into `out` unless that is None."""
    with _draft(out, shortcuts_report.FILES, "shortcuts", options, subject, against) as folder:
        found = find_shortcuts(subject, options, against)
        if folder:
            shortcuts_report.write_shortcuts(folder, subject.name, found)
    _print_report("shortcuts", out, found.result["setup"], shortcuts_report.shortcuts_as_text(found))
    return found.result


def run_forecast(
    subject: Subject, options: ForecastOptions, out: str | Path | None, against: Subject | None = None
) -> ForecastResult:
    """`forecast`, printed, and written into `out` unless that is None."""
    with _draft(out, forecast_report.FILES, "forecast", options, subject, against) as folder:
        if against and subject.recording:
            against = subject.beside(against).watching(subject.recording)
        found = forecast(subject, options, against)
        if folder:
            forecast_report.write_forecast(folder, subject.name, found)
    _print_report("forecast", out, found.result["setup"], forecast_report.forecast_as_text(found))
    return found.result


def _draft(
    out: str | Path | None, names: Sequence[str], command: str, options: PlayOptions, *read: Subject | None
) -> ContextManager[Path | None]:
    writer = Writer(command, options.overwrite, options, [one.inputs for one in read if one])
    return nullcontext() if out is None else output_folder(out, names, writer)


def _print_report(command: str, out: str | Path | None, setup: SetupRecord, report: str) -> None:
    if out:
        print(f"\nWrote {out}/{command}.html and {command}.json")
    print(f"\n{setup_as_text(setup)}\n\n{report}")


def _for_output(out: str | Path | None, keys: dict[str, object]) -> dict[str, object]:
    for key in ("overwrite", "video"):
        if out is None and keys.get(key):
            warn(f"{key} has no effect without out.")
    return keys
