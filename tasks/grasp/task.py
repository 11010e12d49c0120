"""The grasping task, written once for every simulator."""

from __future__ import annotations

import dataclasses
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Mapping, Sequence, cast

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Policy
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Budget, Edit, EditRequest, Info, Result, Sight
from isaac_maskppo.errors import UserError, warn
from isaac_maskppo.sim.backends import choose_backend
from isaac_maskppo.sim.host import Flags, send
from isaac_maskppo.sim.scene import FIRST_OBJECT
from isaac_maskppo.sim.simulator import SimState, diverged
from isaac_maskppo.sim.variation import Variable, Variation
from isaac_maskppo.sim.vec_task import VecTask
from isaac_maskppo.tasks.grasp import conformance, edits, events, results, scene, sensors
from isaac_maskppo.tasks.grasp.arm import Arm
from isaac_maskppo.tasks.grasp.baselines import BASELINES
from isaac_maskppo.tasks.grasp.commentary import GraspCommentary
from isaac_maskppo.tasks.grasp.ending import close_and_lift
from isaac_maskppo.tasks.grasp.hurry import Hurry
from isaac_maskppo.tasks.grasp.imperfections import Delay, with_noise
from isaac_maskppo.tasks.grasp.layouts import Numbered, drop_poses, stack_height
from isaac_maskppo.tasks.grasp.planner.true_value import TrueValue
from isaac_maskppo.tasks.grasp.randomisation import draw_variation
from isaac_maskppo.tasks.grasp.rules import Outcome, progress_potential
from isaac_maskppo.tasks.grasp.settings import OUTSIDE_THE_SIMULATOR, GraspSettings, RandomizeSettings
from isaac_maskppo.tasks.grasp.snapshot import Snapshot
from isaac_maskppo.tasks.grasp.stock import Stock, draw_trays, open_pool
from isaac_maskppo.tasks.grasp.views import Views
from isaac_maskppo.tasks.grasp.wanted import Wanted

FARTHEST_OBJECT = 20.0  # m: only a blown-up simulation throws anything farther


class PandaGrasp(VecTask):
    """The hand descends by itself for 12 steps while the agent steers it; then it closes and lifts.

    An action is forward, left and anticlockwise yaw, each in [-1, 1]. With a done, `extras` has one entry per
    environment for `success`, `outcome`, `target` and, on held-out layouts, `hidden_share`.
    """

    max_episode_length = scene.EPISODE_STEPS
    budget = Budget(evaluated=1000, explained=8, audited=200, side_by_side=64, watched_steps=None)
    scored_by_success = True
    step_seconds = scene.STEP_SECONDS
    baselines: Sequence[str] = tuple(BASELINES)
    conformance_checks = conformance.CHECKS
    event_fields, event_groups, alternatives = events.FIELDS, events.GROUPS, events.ALTERNATIVES
    alternatives_with = staticmethod(events.alternatives_with)
    describe = staticmethod(results.describe)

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
        if settings.randomize.in_simulator and choose_backend(settings.sim.backend) == "isaacgym":
            kinds = ", ".join(settings.randomize.in_simulator)
            raise UserError(f"task.randomize does not work on Isaac Gym for {kinds}. Add sim=mujoco, or set them to 0.")
        self.observation_space = sensors.observation_space(settings.sensors)
        self.candidates, built = settings.candidates, scene.build_scene(settings)
        self._stack_height = stack_height(built)
        if pool := open_pool(settings):
            first = Numbered(range(settings.env.numEnvs), settings.seed, settings.built_to_evaluate)
            built = dataclasses.replace(built, props=draw_trays(pool, first), most_hulls=pool.most_hulls)
        super().__init__(
            built,
            settings.sim,
            settings.env.numEnvs,
            settings.env.numActions,
            rl_device,
            sim_device,
            graphics_device_id,
            headless,
        )
        self._varied = cast(Variable, self.sim) if settings.randomize.in_simulator else None
        self.arm = Arm(self.sim, self.scene, self.num_envs, self.dt)
        self.views = Views(self.scene)
        self.stock = Stock(self.scene, pool, self.sim, self.views, self.num_envs)
        self._wanted = Wanted(settings, self.scene.lens, self.stock, self.device)
        self.portraits, self.obs_buf["target"] = self._wanted.portraits, self._wanted.pictures
        self._delay, self._escaped = Delay(self.num_envs, self.device), Flags(1, self.device)
        if settings.has_one_target and not settings.randomize.target_picture:
            self.fixed_observations = ("target",)
        self._everywhere = torch.arange(self.num_envs, device=self.device)
        self.segmentation = torch.zeros(
            self.num_envs, *[settings.sensors.size] * 2, dtype=torch.uint8, device=self.device
        )
        self.dense_weight = settings.reward.weight_at(0)
        self.on_ending: Callable[[], None] | None = None  # lets a recorder see what happens inside the last step
        self.on_moved: Callable[[], None] | None = None  # after each step's motion, and before any lift
        self._replaying = self._unseen = False
        self._hidden_share = torch.zeros(self.num_envs, device=self.device)
        self.commentary = GraspCommentary(self)
        self.use_layouts(settings.seed)

    @staticmethod
    def identity(cfg: Mapping[str, object]) -> object:
        """Agents can be compared where this is the same."""
        return cfg["target"], cfg["objects"], cfg["sensors"], cfg.get("pool")

    @property
    def targets(self) -> Tensor:
        """(N,): by their place among the environment's objects."""
        return self._wanted.targets

    def stop_randomising(self) -> None:
        """Back to the benchmark scene, from the next reset on."""
        self._randomise(RandomizeSettings())

    def use_layouts(self, seed: int, held_out: bool = False, first: int = 0) -> None:
        """From the next reset on, environment i of N plays layouts first + i, first + i + N, and so on."""
        self._seed, self._held_out = seed, held_out
        self._next_layout = first + np.arange(self.num_envs)
        self._layout = self._next_layout.copy()
        self.layout_numbers = torch.from_numpy(self._layout)  # the same memory
        self._hurry: Hurry | None = None
        self._hurry_state: Mapping[str, Tensor] | None = None
        if held_out:
            self.dense_weight = 0.0

    def hurry(self, retry_failures: bool = False) -> None:
        """For training: skips the physics that decides nothing, until the next `use_layouts`."""
        if retry_failures and self.scene.props:
            raise UserError("train.retry_failures does not work with a pool of objects. Leave it out.")
        if self._hurry:
            self._hurry.retry = retry_failures
            return
        self._hurry = Hurry(self.num_envs, self.scene.object_count, self._stack_height, retry_failures, self.device)
        if self._hurry_state:
            self._hurry.load_state_dict(self._hurry_state)

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        self.use_layouts(seed, held_out=True)
        if self.settings.pool == "procedural" and not (self.stock.renews or self.settings.built_to_evaluate):
            warn(f"sim={self.backend} keeps its first objects, which are not held out. For those, run `maskppo eval`.")

    def episode_record(self, info: Info, env: int) -> Result:
        target = self._ended_trays[env][int(info["target"][env])].kind
        return results.record(Outcome(int(info["outcome"][env])), float(info["hidden_share"][env]), target)

    def summarise(self, records: Sequence[Result]) -> Record:
        return {**results.summarise(records), "randomize": self.settings.randomize.active}

    def scripted_policy(self, name: str, seed: int = 0) -> Policy:
        return BASELINES[name](self, seed)

    def segment(self) -> dict[str, Tensor]:
        return {"camera": self.target_pixels()}

    def default_edits(self) -> list[EditRequest]:
        return edits.default_edits(self)

    def edit(self, request: EditRequest) -> Edit:
        return edits.scene_edit(self, request)

    def factors(self) -> dict[str, str]:
        fixed = ("target_picture",) if self.settings.target_picture else ()
        kinds = OUTSIDE_THE_SIMULATOR if self.backend == "isaacgym" else self.settings.randomize.strengths
        return {kind: f"task.randomize.{kind}=1" for kind in kinds if kind not in fixed}

    @contextmanager
    def varying(self, factor: str, strength: float) -> Iterator[None]:
        usual = self.settings.randomize
        self._randomise(usual.model_copy(update={factor: strength}))
        try:
            yield
        finally:
            self._randomise(usual)

    def sight(self, env: int) -> Sight:
        view = self.obs_buf["camera"][env].cpu().numpy()
        looks = self._varied.get_variation().select([env]).looks if self._varied else None
        outside = self.views.outside(self.sim.body_poses()[env, None], looks, [env])
        return Sight(outside[0].numpy(), view, view, (0, len(view)))

    def true_value(self) -> TrueValue:
        return TrueValue(self)

    def watch_events(self) -> events.Events:
        return events.Events(self)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            state=self.sim.get_state(),
            goal=self.arm.goal.clone(),
            dof_targets=self.arm.dof_targets.clone(),
            progress=self.progress_buf.clone(),
            targets=self.targets,
            pictures=self._wanted.pictures,
            delay=self._delay.state.clone(),
            trays=self.stock.trays,
            variation=self._varied.get_variation() if self._varied else None,
        )

    def restore(self, snapshot: Snapshot) -> None:
        self.arm.goal[:], self.arm.dof_targets[:] = snapshot.goal, snapshot.dof_targets
        self.progress_buf[:], self._delay.state[:] = snapshot.progress, snapshot.delay
        self.stock.restore(snapshot.trays)
        self._wanted.restore(snapshot.targets, snapshot.pictures)
        self.obs_buf["target"] = self._wanted.pictures
        if self._varied and snapshot.variation:
            self._varied.set_variation(torch.arange(self.num_envs), snapshot.variation)
        self.sim.set_state(self._everywhere, snapshot.state)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """An episode that ends inside is followed by no new layout, so `reset` or `restore` must come next."""
        self._replaying = True
        try:
            yield
        finally:
            self._replaying = False

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Draws no pictures. Observations stay stale until the first step or reset after it."""
        self._unseen = True
        try:
            yield
        finally:
            self._unseen = False

    def skip_to(self, step: int, hands: Tensor) -> None:
        """Puts the hand where it would be after `step` steps, at x, y and yaw (N, 3). Only a teacher's practice may."""
        self.progress_buf[:] = step
        x, y, yaw = hands.unbind(1)
        self.arm.jump(_within_reach(x, y, yaw, self.progress_buf), self._placing_the_arm())

    def set_train_info(self, env_frames: int, *args: Any, **kwargs: Any) -> None:
        self.dense_weight = self.settings.reward.weight_at(env_frames)

    def get_env_state(self) -> dict[str, Any]:
        hurry = self._hurry.state_dict() if self._hurry else self._hurry_state
        return {"first_layout": int(self.layout_numbers.min()), "hurry": hurry}

    def set_env_state(self, env_state: Mapping[str, Any] | None) -> None:
        if env_state:
            self.use_layouts(self._seed, self._held_out, env_state["first_layout"])
            self._hurry_state = env_state.get("hurry")

    def target_pose(self) -> Tensor:
        return self.sim.body_poses()[self._everywhere, self.scene.first_object_body + self.targets]

    def target_pixels(self) -> Tensor:
        return self.segmentation == FIRST_OBJECT + self.targets[:, None, None]

    def start_episodes(self, env_ids: Tensor) -> None:
        if self._replaying:
            return
        envs, hurry = self._starting, self._hurry
        self._layout[envs] = numbers = self._next_layout[envs]
        self._next_layout[envs] += self.num_envs
        # Turns of one layout have its objects. Each has its own target and looks.
        episodes, strengths = self._numbered(numbers), self.settings.randomize
        layouts = self._numbered(hurry.unturned(numbers)) if hurry else episodes
        self.stock.renew(envs, layouts)
        wanted = torch.from_numpy(self._wanted.draw(envs, episodes, strengths.target_picture))
        self.obs_buf["target"] = self._wanted.pictures
        self._delay.begin(env_ids, strengths.action_delay, episodes)
        if self._varied:
            self._varied.set_variation(torch.from_numpy(envs), draw_variation(strengths, self.scene, wanted, episodes))
        with self._moving_only(envs):
            self.arm.reset(env_ids)
            if hurry and not hurry.holds(envs, numbers):
                hurry.keep(envs, numbers, self._settle(env_ids, layouts))
            poses = hurry.deal(envs, numbers) if hurry else self._settle(env_ids, layouts)
            self.place_objects(env_ids, poses)  # stops a can that still rolls
        if hurry and self.scene.props:
            hurry.stay_above(self.stock.highest_point(self.sim.get_state().object_pose))
        if self._held_out:
            hidden = self.views.hidden_share(self.sim.body_poses()[env_ids], wanted, envs)
            self._hidden_share[env_ids] = hidden.to(self.device)

    def place_objects(self, env_ids: Tensor, poses: Tensor) -> None:
        """Puts the objects at rest at `poses` (len(env_ids), O, 7), and the arm at its targets."""
        joints = self.arm.dof_targets[env_ids]
        self.sim.set_state(env_ids, SimState(joints, torch.zeros_like(joints), poses, torch.zeros_like(poses[..., :6])))

    def pre_physics_step(self, actions: Tensor) -> None:
        x, y, _, yaw = self.arm.goal.unbind(1)
        actions = self._delay.arriving(actions)
        forward, left = scene.MAX_MOVE * actions[:, 0], scene.MAX_MOVE * actions[:, 1]
        x, y = x + yaw.cos() * forward - yaw.sin() * left, y + yaw.sin() * forward + yaw.cos() * left
        self._goal = _within_reach(x, y, yaw + scene.MAX_TURN * actions[:, 2], self.progress_buf + 1)
        self._potential_before = self._potential()

    def simulate(self) -> None:
        if self._hurry and self.steps_taken.max() < self._hurry.clear_steps:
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
        self.rew_buf[:] = self.dense_weight * (self._potential() - self._potential_before)
        self.reset_buf[:] = self.progress_buf >= self.max_episode_length
        envs = self.finished_envs()
        if not len(envs):
            return
        with self._moving_only(envs):
            outcome = torch.where(self.reset_buf.bool(), close_and_lift(self), -1)
        success = (outcome == Outcome.GRASPED).float()
        self.rew_buf[:] = torch.where(self.reset_buf.bool(), success, self.rew_buf)
        self.extras.update(success=success, outcome=outcome, target=self.targets)
        self._ended_trays = self.stock.trays
        if self._hurry:
            self._hurry.note(self.reset_buf.float(), success)
            self.extras["retried"] = send(self._hurry.retried(self._layout), self.device)
        if self._held_out:
            self.extras["hidden_share"] = self._hidden_share.clone()

    def compute_observations(self) -> None:
        if not self._unseen:
            self.obs_buf["camera"], self.segmentation = self.sim.render()
            if noise := self.settings.randomize.camera_noise:
                episodes = self._numbered(self._layout)
                self.obs_buf["camera"] = with_noise(self.obs_buf["camera"], noise, episodes, self.steps_taken)
            self.obs_buf.update(sensors.readings(self.settings.sensors, self.sim, self.views, self._varied))

    def _randomise(self, strengths: RandomizeSettings) -> None:
        if self._varied:
            self._varied.set_variation(torch.arange(self.num_envs), Variation.none(self.scene, self.num_envs))
        self._varied = cast(Variable, self.sim) if strengths.in_simulator else None
        self.settings = self.settings.model_copy(update={"randomize": strengths})

    def _numbered(self, numbers: np.ndarray) -> Numbered:
        return Numbered(numbers.tolist(), self._seed, self._held_out)

    def _settle(self, env_ids: Tensor, layouts: Numbered) -> Tensor:
        dropped = drop_poses(self.stock.half_sizes(self._starting)[..., 2], layouts)
        self.place_objects(env_ids, send(dropped, self.device))
        self.arm.hold(scene.SETTLE_SECONDS)
        return self.sim.get_state().object_pose[env_ids]

    def _placing_the_arm(self) -> Callable[[], None]:
        """What puts the arm at its targets, with the objects at rest where they are now."""
        objects = self.sim.get_state().object_pose
        return lambda: self.place_objects(self._everywhere, objects)

    def _potential(self) -> Tensor | float:
        return progress_potential(self.arm.fingertips(), self.target_pose()) if self.dense_weight else 0.0

    @contextmanager
    def _moving_only(self, envs: np.ndarray) -> Iterator[None]:
        """Isaac Gym can only step all environments at once, so the others are put back afterwards."""
        if len(envs) == self.num_envs:
            yield
            return
        others = send(np.setdiff1d(np.arange(self.num_envs), envs), self.device)
        state, goal, targets = self.sim.get_state().select(others), self.arm.goal[others], self.arm.dof_targets[others]
        yield
        self.arm.goal[others], self.arm.dof_targets[others] = goal, targets
        self.sim.set_state(others, state)


def _within_reach(x: Tensor, y: Tensor, yaw: Tensor, steps: Tensor) -> Tensor:
    """The arm's goal (N, 4) after this many steps of the descent."""
    edge = scene.TRAY_HALF_WIDTH
    height = scene.START_HEIGHT + steps / scene.EPISODE_STEPS * (scene.GRASP_HEIGHT - scene.START_HEIGHT)
    yaw = yaw.clamp(-scene.MAX_YAW, scene.MAX_YAW)
    return torch.stack([x.clamp(-edge, edge), y.clamp(-edge, edge), height, yaw], 1)
