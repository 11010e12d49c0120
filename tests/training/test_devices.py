"""Every learner and task on a GPU that is only claimed, which catches tensors that were left on the CPU."""

import pytest
import torch
from claimed_gpu import WrongOnAGpu, claimed_gpu, on_the_host, placed
from helpers import maskppo

from isaac_maskppo.cli.common import load_config
from isaac_maskppo.training.a3c.learner import A3cLearner
from isaac_maskppo.training.a3c.worker import Worker
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.vision.disturbances import GENERAL

ON_GPU = ["rl_device=cuda:0", "torch_deterministic=true"]
pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")
GRASPING = ["num_envs=2", "train.minibatches=1", "task.sensors.size=32"]
EPOCHS = {
    "paper": [*GRASPING, "max_iterations=1", "mask_loss.start_step=0"],
    "sealed": [*GRASPING, "recipe=quick", "train=MaskPPO_Sealed", "task=PandaGraspAny", "max_iterations=1"],
    "imitation": [
        *GRASPING,
        "recipe=imitation",
        "train.teacher.replay_episodes=2",
        "train.teacher.batch_episodes=2",
        "max_steps=96",
    ],
    "novel": [
        *GRASPING,
        "task=PandaGraspNovel",
        "recipe=robust",
        "train.teacher.replay_episodes=2",
        "max_iterations=1",
    ],
    "augmented": [*GRASPING, "recipe=quick", "max_iterations=1", f"augment=[{','.join(GENERAL)}]"],
    "gym": ["task=Gym", "task.id=toy_envs:ToyPatch-v0", "num_envs=2", "max_iterations=1", "task.step_limit=2"],
    "atari": [
        *["task=Atari", "train=MaskA3C_MaskattL", "recipe=fast", "task.step_limit=10", "mask_loss.start_step=0"],
        *["train.games=2", "train.rollout_length=2", "train.minibatches=1", "max_steps=8"],
    ],
    "outage": ["task=Outage", "max_steps=60"],
}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: (2 * gpu).numpy(),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: torch.nn.Linear(2, 1)(gpu),
        lambda gpu: gpu.cumsum(0),
        lambda gpu: gpu.median(0),
        lambda gpu: gpu.multinomial(3, True),
    ],
)
def test_the_claimed_gpu_catches_each_kind_of_mistake(mistake):
    with claimed_gpu():
        torch.use_deterministic_algorithms(True)
        gpu = torch.ones(2, device="cuda")
        assert (
            torch.nn.Linear(2, 1).to(gpu.device)(gpu[torch.arange(2)] * torch.tensor(2.0)).cpu().detach().numpy().size
        )
        with pytest.raises(WrongOnAGpu):
            mistake(gpu)


@pytest.mark.parametrize("name", EPOCHS)
def test_an_epoch_and_its_evaluation_keep_to_their_device(name, tmp_path):
    with claimed_gpu():
        maskppo("train", *EPOCHS[name], *ON_GPU, "compile=false", "episodes=1", f"run_dir={tmp_path}")
    assert (tmp_path / "eval.json").exists()


def test_so_do_epochs_in_a_simulator_on_the_gpu(gymapi, monkeypatch, tmp_path):
    from isaacgym import gymtorch

    for name in (name for name in vars(gymapi.Gym) if name[0] != "_"):
        monkeypatch.setattr(gymapi.Gym, name, on_the_host(vars(gymapi.Gym)[name]))
    wrap = gymtorch.wrap_tensor
    monkeypatch.setattr(gymtorch, "wrap_tensor", lambda descriptor: placed(wrap(descriptor), True))
    recipe = ["recipe=long", "train.retry_failures=true", "max_iterations=2", "compile=false", "episodes=1"]
    with claimed_gpu():
        maskppo("train", *GRASPING, *recipe, "sim=isaacgym", "sim_device=cuda:0", *ON_GPU, f"run_dir={tmp_path}")
    assert (tmp_path / "eval.json").exists()


def test_so_does_a_worker_of_a3c():
    pytest.importorskip("ale_py")
    with claimed_gpu():
        config = load_config(
            ["task=Atari", "train=MaskA3C_MaskattL", "recipe=quick", "mask_loss.start_step=0", *ON_GPU]
        ).config
        cfg = TrainingSettings.picked(config.values)
        learner = A3cLearner(cfg, None)
        assert "losses/mask_attention" in Worker(0, cfg, learner._settings, learner._shared).learn().metrics


@pytest.mark.slow
@pytest.mark.parametrize("command", [["shortcuts", "episodes=2"], ["audit", "episodes=1", "frames=3"]])
def test_the_analyses_keep_to_their_device(command, tmp_path):
    more = (
        ["factors=[grey,blur,noise,jpeg,shift,corners,delay]"] if "shortcuts" in command else ["methods=[mask,gradcam]"]
    )
    with claimed_gpu():
        maskppo(*command, *more, "checkpoint=pretrained-ppo", *ON_GPU, f"out={tmp_path}")
    assert (tmp_path / f"{command[0]}.json").exists()
