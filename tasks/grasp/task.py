"""The grasping task, written once for every simulator."""

from __future__ import annotations

import dataclasses
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Budget, Info, Result, Sight
from isaac_maskppo.sim.backends import BACKENDS, choose_backend
from isaac_maskppo.sim.host import FaultFlags, send
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS
from isaac_maskppo.sim.scene import FIRST_OBJECT
from isaac_maskppo.sim.simulator import Placement, SimState, diverged
from isaac_maskppo.sim.vec_task import VecTask
from isaac_maskppo.tasks.grasp import conformance, edits, events, results, scene
from isaac_maskppo.tasks.grasp.arm import Arm, steered, steps_above, within_reach
from isaac_maskppo.tasks.grasp.baselines import baseline
from isaac_maskppo.tasks.grasp.commentary import GraspCommentary
from isaac_maskppo.tasks.grasp.episodes import end_episodes, lay_out
from isaac_maskppo.tasks.grasp.layouts import LayoutCache, LayoutIds, LayoutSchedule, stack_height
from isaac_maskppo.tasks.grasp.objects import SceneObjects, draw_props, open_pool
from isaac_maskppo.tasks.grasp.planner.odds import TrueValue
from isaac_maskppo.tasks.grasp.planner.survey import Grasps, survey
from isaac_maskppo.tasks.grasp.randomisation import Randomiser, settings_to_train, with_noise
from isaac_maskppo.tasks.grasp.results import Outcome
from isaac_maskppo.tasks.grasp.settings import OUTSIDE_THE_SIMULATOR, GraspSettings, RandomizeSettings, unused_settings
from isaac_maskppo.tasks.grasp.snapshot import Snapshot, restore_snapshot, take_snapshot
from isaac_maskppo.tasks.grasp.targets import Targets
from isaac_maskppo.tasks.grasp.views import Views, observation_space
from isaac_maskppo.utils.machine import resolve_device

FARTHEST_OBJECT = 20.0  # m: only a blown-up simulation throws anything farther


class PandaGrasp(VecTask):
    """The hand descends by itself for 12 steps while the agent steers it; then it closes and lifts.

    Observations are `camera` and `target`, uint8 (N, 128, 128, 3) by default, and any that `task.sensors` adds.
    Actions (N, 3) are forward, left and anticlockwise yaw, each in [-1, 1]. With a done, `extras` has (N,) tensors
    `success`, `outcome`, `target` and, on held-out layouts, `hidden_share`. `contracts/task.py` describes the methods
    that evaluation and the analyses call.

    Args:
        cfg: The task's settings, as in `cfg/task/PandaGraspDumbbell.yaml`, with `env.numEnvs` set.
        rl_device, sim_device, graphics_device_id, headless: As for `make`.
        virtual_screen_capture, force_render: IsaacGymEnvs passes these. Cameras always render, so they do nothing.
    """

    pauses = False  # only a command's own task may go without actions, and never one that the user holds
    max_episode_length = scene.EPISODE_STEPS
    budget = Budget(evaluated=1000, explained=8, audited=200, side_by_side=64, watched_steps=None)
    scored_by_success = True
    step_seconds = scene.STEP_SECONDS
    instruction = "Pick up the target"
    move_names = ("forward", "sideways", "yaw")
    baselines: Sequence[str] = ("random", "teacher", "planner")
    conformance_checks = conformance.CHECKS
    event_fields, event_groups = events.FIELDS, events.GROUPS
    alternatives_with = staticmethod(events.alternatives_with)
    describe = staticmethod(results.describe)
    unused_settings = staticmethod(unused_settings)
    snapshot = take_snapshot
    scripted_policy = baseline
    default_edits = edits.default_edits
    edit = edits.scene_edit

    def __init__(
        self,
        cfg: Mapping[str, Any],
        rl_device: str = "auto",
        sim_device: str = "auto",
        graphics_device_id: int = -1,
        headless: bool = True,
        virtual_screen_capture: bool = False,
        force_render: bool = False,
    ) -> None:
        self.cfg = cfg
        self.settings = settings = GraspSettings.of_section(cfg, "task")
        backend = BACKENDS[choose_backend(settings.sim.backend)]
        if settings.randomize.in_simulator and not backend.variable:
            kinds = ", ".join(settings.randomize.in_simulator)
            raise UserError(
                f"task.randomize does not work on {backend.title} for {kinds}. Use sim=mujoco, or set them to 0."
            )
        self.observation_space = observation_space(settings.sensors)
        self.candidates = settings.candidates
        built = scene.build_scene(settings)
        self._stack_height = stack_height(built)
        if pool := open_pool(settings):
            first = LayoutIds(range(settings.env.numEnvs), settings.seed, settings.built_to_evaluate)
            built = dataclasses.replace(built, props=draw_props(pool, first), most_hulls=pool.most_hulls)
        placement = Placement(resolve_device(sim_device, "sim_device"), graphics_device_id, headless)
        super().__init__(built, settings.sim, settings.env.numEnvs, settings.env.numActions, rl_device, placement)
        self.all_envs = torch.arange(self.num_envs, device=self.device)
        self.arm = Arm(self.sim, self.scene, self.num_envs, self.dt)
        self.views = Views(self.scene)
        self.objects = SceneObjects(self.scene, pool, self.sim, self.views, self.num_envs)
        self.randomiser = Randomiser(settings.randomize, self.scene, self.sim, self.num_envs)
        self.target_choice = Targets(settings, self.scene.lens, self.objects, self.device)
        self.obs_buf["target"] = self.target_choice.pictures
        if settings.has_one_target and not (settings.randomize.target_picture or settings.randomize.same_colour):
            self.fixed_observations = ("target",)
        self.segmentation = torch.zeros_like(self.obs_buf["camera"][..., 0])
        self.dense_weight = settings.reward.weight_at(0)
        self.on_ending: Callable[[], None] | None = None  # lets a recorder see what happens inside the last step
        self.on_moved: Callable[[], None] | None = None  # after each step's motion, and before any lift
        self.settled: dict[tuple[int, ...], Tensor] = {}  # held-out layouts' poses, by their seed and numbers
        self._grasps: Grasps | None = None
        self._replaying = False
        self._rendering = True
        self._escaped = FaultFlags(1, self.device)
        self.hidden_share = torch.zeros(self.num_envs, device=self.device)
        self.commentary = GraspCommentary(self)
        self.use_layouts(settings.seed)

    @staticmethod
    def identity(cfg: Mapping[str, object]) -> object:
        """Returns what sets this task apart. Agents can be compared where it is the same."""
        return cfg["target"], cfg["objects"], cfg["sensors"], cfg.get("pool")

    @property
    def targets(self) -> Tensor:
        """(N,): each environment's target, as an index into its objects."""
        return self.target_choice.indices

    def stop_randomising(self) -> None:
        """Goes back to the benchmark scene, from the next reset on."""
        self.randomiser.use(RandomizeSettings())

    def use_layouts(self, seed: int, held_out: bool = False, first: int = 0) -> None:
        """From the next reset on, environment i plays layouts `first` + i, + N and so on, of this seed's stream."""
        self.schedule = LayoutSchedule(self.num_envs, seed, held_out, first)
        self.layout_numbers = torch.from_numpy(self.schedule.current)  # the same memory
        self.glide_steps = 0  # the first of an episode, in which the hand moves without physics
        self.layout_cache: LayoutCache | None = None
        self._saved_cache: Mapping[str, Tensor] | None = None
        if held_out:
            self.dense_weight = 0.0

    def hurry(self, retry_failures: bool = False) -> None:
        """`train.hurry`: skips the physics that decides nothing, until the next `use_layouts`."""
        if retry_failures and self.scene.props:
            raise UserError("train.retry_failures does not work with a pool of objects. Leave it out.")
        if not self.layout_cache:
            self.glide_steps = steps_above(self._stack_height)
            self.layout_cache = LayoutCache(self.num_envs, self.scene.object_count, self.device)
            if self._saved_cache:
                self.layout_cache.load_state_dict(self._saved_cache)
        self.layout_cache.retry = retry_failures

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        self.use_layouts(seed, held_out=True)
        if self.settings.pool in BUILT_IN_POOLS and not (self.objects.can_swap or self.settings.built_to_evaluate):
            warn(f"sim={self.backend} keeps its first objects, which are not held out. For those, run `maskppo eval`.")

    def episode_record(self, info: Info, env: int) -> Result:
        target = self._ended_props[env][int(info["target"][env])].kind
        return results.record(Outcome(int(info["outcome"][env])), float(info["hidden_share"][env]), target)

    def summarise(self, records: Sequence[Result]) -> Record:
        return {**results.summarise(records), "randomize": self.randomiser.settings.active}

    def segment(self) -> dict[str, Tensor]:
        return {"camera": self.target_pixels()}

    def object_shapes(self) -> tuple[Tensor, Tensor, Tensor]:
        traits = np.array([[prop.shape_traits for prop in props] for props in self.objects.props_by_env], np.float32)
        return send(traits, self.targets.device), self.targets, (self.segmentation.long() - FIRST_OBJECT).clamp(min=-1)

    def factors(self) -> dict[str, str]:
        fixed = ("target_picture", "same_colour") if self.settings.target_picture else ()
        kinds = self.randomiser.settings.strengths if BACKENDS[self.backend].variable else OUTSIDE_THE_SIMULATOR
        return {kind: f"task.randomize.{kind}=1" for kind in kinds if kind not in fixed}

    def training_settings(self, factors: Sequence[str], inherited: Sequence[str]) -> list[str]:
        return settings_to_train(factors, inherited, self.factors())

    @contextmanager
    def varying(self, factor: str, strength: float) -> Iterator[None]:
        usual = self.randomiser.settings
        self.randomiser.use(usual.model_copy(update={factor: strength}))
        try:
            yield
        finally:
            self.randomiser.use(usual)

    def sight(self, env: int) -> Sight:
        view = self.obs_buf["camera"][env].cpu().numpy()
        variation = self.randomiser.variation()
        outside = self.views.outside(self.sim.body_poses()[env, None], variation and variation.select([env]), [env])
        return Sight(outside[0].numpy(), view, view, (0, len(view)))

    def true_value(self) -> TrueValue:
        return TrueValue(self)

    def watch_events(self) -> events.Events:
        return events.Events(self)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """An episode that ends inside is followed by no new layout, so `reset` or `restore` must come next."""
        before, self._replaying = self._replaying, True
        try:
            yield
        finally:
            self._replaying = before

    @contextmanager
    def without_rendering(self) -> Iterator[None]:
        """Draws no pictures. Observations stay stale until the first step or reset after it."""
        before, self._rendering = self._rendering, False
        try:
            yield
        finally:
            self._rendering = before

    def skip_to(self, step: int, hands: Tensor) -> None:
        """Puts the hand where it would be after `step` steps, at x, y and yaw (N, 3). Only a teacher's practice may."""
        self.progress_buf[:] = step
        x, y, yaw = hands.unbind(1)
        self.arm.jump(within_reach(x, y, yaw, self.progress_buf), self._placing_the_arm())

    def set_train_info(self, env_frames: int, *args: Any, **kwargs: Any) -> None:
        self.dense_weight = self.settings.reward.weight_at(env_frames)

    def get_env_state(self) -> dict[str, Any]:
        cache = self.layout_cache.state_dict() if self.layout_cache else self._saved_cache
        return {"first_layout": int(self.layout_numbers.min()), "hurry": cache}

    def set_env_state(self, env_state: Mapping[str, Any] | None) -> None:
        if env_state:
            self.use_layouts(self.schedule.seed, self.schedule.held_out, env_state["first_layout"])
            self._saved_cache = env_state.get("hurry")

    def object_poses(self) -> Tensor:
        """(N, O, 7), in the form of `target_pose`."""
        return self.sim.body_poses()[:, self.scene.first_object_body :]

    def target_pose(self) -> Tensor:
        """(N, 7): position in metres from the tray's centre, then a quaternion, xyzw."""
        return self.sim.body_poses()[self.all_envs, self.scene.first_object_body + self.targets]

    def target_pixels(self) -> Tensor:
        """bool (N, H, W): where the latest `camera` picture shows the target."""
        return self.segmentation == FIRST_OBJECT + self.targets[:, None, None]

    def grasps(self) -> Grasps:
        """The ways to take hold of each target. They are rated once, and again when any episode starts."""
        if self._grasps is None:
            self._grasps = survey(self)
        return self._grasps

    def dense_reward(self, actions: Tensor) -> Tensor:
        """(N,): what the next step would pay for these actions, beside any grasp. An action is paid when it is chosen,
        even if it arrives late."""
        if not self.dense_weight:
            return torch.zeros_like(self.rew_buf)
        grasps, target = self.grasps(), self.target_pose()
        before, after = self.goals_around(actions)
        return self.dense_weight * (grasps.potential(after, target) - grasps.potential(before, target))

    def goals_around(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 4) each: where the hand is bound before these actions are chosen, and after."""
        before = steered(self.arm.goal, self.randomiser.delay.on_its_way(), self.progress_buf)
        return before, steered(before, actions.to(self.device).clamp(-1, 1), self.progress_buf)

    def restore(self, snapshot: Snapshot) -> None:
        self._grasps = None
        restore_snapshot(self, snapshot)

    def start_episodes(self, envs: np.ndarray, env_ids: Tensor) -> None:
        self._grasps = None
        if not self._replaying:
            lay_out(self, envs, env_ids)
            self.obs_buf["target"] = self.target_choice.pictures

    def place_objects(self, env_ids: Tensor, poses: Tensor) -> None:
        """Puts the objects at rest at `poses` (len(env_ids), O, 7), and the arm at its targets."""
        joints = self.arm.dof_targets[env_ids]
        self.sim.set_state(env_ids, SimState(joints, torch.zeros_like(joints), poses, torch.zeros_like(poses[..., :6])))

    def pre_physics_step(self, actions: Tensor) -> None:
        self.rew_buf[:] = self.dense_reward(actions)
        self._goal = steered(self.arm.goal, self.randomiser.delay.arriving(actions), self.progress_buf + 1)

    def simulate(self) -> None:
        if self.steps_taken.max() < self.glide_steps:
            self.arm.glide(self._goal, scene.STEP_SECONDS, self._placing_the_arm())
            return
        self.arm.move(self._goal, scene.FINGER_OPEN, scene.STEP_SECONDS)
        if self._escaped.note(~(self.sim.body_poses()[..., :3].abs().max() < FARTHEST_OBJECT)):
            raise diverged("a body left the scene")

    def finished_envs(self) -> np.ndarray:
        return np.flatnonzero(self.steps_taken >= self.max_episode_length)

    def post_physics_step(self) -> None:
        if self.on_moved:
            self.on_moved()
        self.reset_buf[:] = self.progress_buf >= self.max_episode_length
        envs = self.finished_envs()
        if len(envs):
            end_episodes(self, envs)
            self._ended_props = self.objects.props_by_env

    def compute_observations(self) -> None:
        if not self._rendering:
            return
        obs, sim, sensors = self.obs_buf, self.sim, self.settings.sensors
        obs["camera"], self.segmentation = sim.render()
        if noise := self.randomiser.settings.camera_noise:
            obs["camera"] = with_noise(obs["camera"], noise, self.schedule.ids(self.schedule.current), self.steps_taken)
        if sensors.depth:
            obs["depth"] = self.views.depth(sim.body_poses(), self.randomiser.variation()).to(self.device)
        if sensors.joints:
            state = sim.get_state()
            obs["joints"] = torch.cat([state.dof_pos, state.dof_vel], 1)
        if sensors.outside:
            obs["outside"] = self.views.from_the_side(sim.body_poses(), self.randomiser.variation()).to(self.device)

    def _placing_the_arm(self) -> Callable[[], None]:
        """What puts the arm at its targets, with the objects at rest where they are now."""
        objects = self.sim.get_state().object_pose
        return lambda: self.place_objects(self.all_envs, objects)

    @contextmanager
    def moving_only(self, envs: np.ndarray) -> Iterator[None]:
        """Isaac Gym can only step all environments at once, so the others are put back afterwards."""
        if len(envs) == self.num_envs:
            yield
            return
        others = send(np.setdiff1d(np.arange(self.num_envs), envs), self.device)
        state = self.sim.get_state().select(others)
        goal, targets = self.arm.goal[others], self.arm.dof_targets[others]
        yield
        self.arm.goal[others], self.arm.dof_targets[others] = goal, targets
        self.sim.set_state(others, state)
