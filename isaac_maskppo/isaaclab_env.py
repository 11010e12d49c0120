"""Our grasping tasks as Isaac Lab's own commands expect them: `isaaclab train --task Isaac-PandaGraspDumbbell`."""

from __future__ import annotations

from typing import Callable, Mapping

import torch
import yaml
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from isaaclab.envs import DirectRLEnv, DirectRLEnvCfg
from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
from isaaclab.sim import SimulationCfg
from isaaclab.utils import configclass
from isaaclab_rl.rsl_rl import RslRlMLPModelCfg, RslRlOnPolicyRunnerCfg, RslRlPpoAlgorithmCfg
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.isaaclab.scene import empty_scene_cfg, furnish, simulation_cfg
from isaac_maskppo.sim.isaaclab.simulator import IsaacLabSimulator
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Placement, SimSettings
from isaac_maskppo.tasks.grasp.scene import EPISODE_STEPS, STEP_SECONDS
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.building import task_section
from isaac_maskppo.training.config.compose import DEFAULT_TASK, compose
from isaac_maskppo.training.config.registry import CONFIG_DIR, task_defaults
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.ppo.registration import register
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.tree import Tree

DEVICE = str(resolve_device("auto", "sim_device"))
SIM = SimSettings.parse(task_defaults(DEFAULT_TASK)["sim"], "task.sim")
MASKED_MODEL = "isaac_maskppo.plugins.rsl_rl:MaskedModel"


@configclass
class GraspEnvCfg(DirectRLEnvCfg):
    dense_weight: float = 1.0  # of the reward for nearing the target. At 0, only a grasp is rewarded
    overrides: list[str] = []  # our own keys, such as "task.sensors.size=64"
    sim: SimulationCfg = simulation_cfg(SIM, DEVICE)
    scene: InteractiveSceneCfg = empty_scene_cfg(64)  # the task furnishes it
    decimation = round(STEP_SECONDS / SIM.dt)
    episode_length_s = EPISODE_STEPS * STEP_SECONDS
    is_finite_horizon = True
    action_space = 3
    observation_space = 1  # the task replaces this too
    ui_window_class_type = None


class GraspEnv(DirectRLEnv):
    """`PandaGrasp` plays the steps. The groups `camera` and `target` are floats from 0 to 1, (N, 3, H, W)."""

    cfg: GraspEnvCfg

    def __init__(
        self, cfg: GraspEnvCfg, render_mode: str | None = None, task: str = DEFAULT_TASK, **entry_points: object
    ) -> None:
        if any(key.startswith(("sim=", "task.sim.")) for key in cfg.overrides):
            raise UserError("Isaac Lab's configuration has the physics. Set env.sim, and not task.sim or sim.")
        if others := [key for key in cfg.overrides if not key.lstrip("+~").startswith(("task.", "objects="))]:
            raise UserError(f"env.overrides takes our task.* keys, and {others[0]} would do nothing. Leave it out.")
        if "cuda" in cfg.sim.device and not torch.cuda.is_available():
            raise UserError(f"Isaac Lab asks for {cfg.sim.device}, and PyTorch finds no GPU. Add --device cpu.")
        self._task: PandaGrasp | None = None
        keys = [f"task={task}", "sim=isaaclab", f"task.reward.dense_weight={cfg.dense_weight}", *cfg.overrides]
        section = task_section(SetupSettings.picked(compose(keys).values), cfg.scene.num_envs)
        section["seed"], section["sim"]["dt"] = cfg.seed or 0, cfg.sim.dt
        cfg.sim.render_interval = cfg.decimation

        def launch(scene: Scene) -> InteractiveScene:
            furnish(cfg.scene, scene)
            DirectRLEnv.__init__(self, cfg, render_mode)
            self.sim.physics_manager.set_decimation(1)  # the arm gets new targets at every step of the physics
            return self.scene

        self._task = _LaunchedGrasp(section, cfg.sim.device, launch)
        parts = self._task.observation_space.spaces.items()
        self.single_observation_space = spaces.Dict([(name, _float_space(part)) for name, part in parts])
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.single_action_space = self._task.action_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def task(self) -> PandaGrasp:
        assert self._task is not None
        return self._task

    def seed(self, seed: int = -1) -> int:
        seed = super().seed(seed)
        if self._task:
            self._task.use_layouts(seed)
        return seed

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict[str, Tensor], dict[str, object]]:
        if seed is not None:
            self.seed(seed)
        self.extras: dict[str, object] = {}
        return self._observed(self.task.reset()["obs"]), self.extras

    def step(self, action: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor, Tensor, dict[str, object]]:
        obs, self.reward_buf, done, info = self.task.step(action)
        self.common_step_counter += 1
        self.reset_buf = self.reset_terminated = done.bool()
        self.extras = {}
        if "success" in info:
            rate = (info["success"] * done).sum() / done.sum()
            self.extras = {"success": info["success"], "log": {"Metrics/success_rate": rate}}
        for recorder in self.video_recorders:
            recorder.step()
        return self._observed(obs["obs"]), self.reward_buf, self.reset_terminated, self.reset_time_outs, self.extras

    def _observed(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        self.episode_length_buf = self.task.progress_buf.clone()
        self.obs_buf = {name: _as_floats(part) for name, part in obs.items()}
        return self.obs_buf


class _LaunchedGrasp(PandaGrasp):
    def __init__(self, cfg: Tree, device: str, launch: Callable[[Scene], InteractiveScene]) -> None:
        self._launch = launch
        super().__init__(cfg, device, device)

    def create_sim(self, settings: SimSettings, placement: Placement) -> IsaacLabSimulator:
        return IsaacLabSimulator(self.scene, settings, self.num_envs, placement, self._launch)


def _as_floats(part: Tensor) -> Tensor:
    part = part.movedim(-1, 1) if part.dim() == 4 else part
    return part / 255 if part.dtype == torch.uint8 else part


def _float_space(space: spaces.Space) -> spaces.Box:
    assert isinstance(space, spaces.Box)
    low, high = (_as_floats(torch.tensor(end)[None])[0].numpy() for end in (space.low, space.high))
    return spaces.Box(low, high)


@configclass
class RslRlCfg(RslRlOnPolicyRunnerCfg):
    experiment_name = "panda_grasp"
    device = DEVICE
    num_steps_per_env = EPISODE_STEPS
    init_at_random_ep_len = False  # an episode is a descent, from its top
    max_iterations = 200
    save_interval = 50
    clip_actions = 1.0
    obs_groups = {"actor": ["camera", "target"], "critic": ["camera", "target"]}
    actor = RslRlMLPModelCfg(
        class_name=MASKED_MODEL,
        hidden_dims=[],
        activation="",
        distribution_cfg=RslRlMLPModelCfg.GaussianDistributionCfg(init_std=0.5),
    )
    critic = RslRlMLPModelCfg(class_name=MASKED_MODEL, hidden_dims=[], activation="")
    algorithm = RslRlPpoAlgorithmCfg(
        num_learning_epochs=2,
        num_mini_batches=8,
        learning_rate=5e-4,
        schedule="fixed",
        gamma=0.9,
        lam=0.78,
        entropy_coef=0.0,
        desired_kl=0.01,
        max_grad_norm=1.0,
        value_loss_coef=2.0,
        use_clipped_value_loss=False,
        clip_param=0.2,
        share_cnn_encoders=True,
    )


def rl_games_cfg() -> Tree:
    """Also gives rl-games our network."""
    register()
    cfg: Tree = yaml.safe_load((CONFIG_DIR / "isaaclab/rl_games.yaml").read_bytes())
    cfg["params"]["config"].update(device=DEVICE, device_name=DEVICE)
    return cfg
