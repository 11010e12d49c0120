"""`MaskPPO`, used as Stable-Baselines3's PPO is."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from toy_envs import Catch, Patch

import isaac_maskppo
from isaac_maskppo import Inspector, UserError
from isaac_maskppo.models.mask_loss import mask_attention_loss

pytest.importorskip("stable_baselines3")
MaskPPO = isaac_maskppo.plugins.sb3.MaskPPO


def trained(env, steps=64, policy="CnnPolicy", **keys):
    return MaskPPO(policy, env, n_steps=64, batch_size=32, n_epochs=2, seed=0, policy_kwargs=keys).learn(steps)


@pytest.mark.parametrize("keys", [{}, {"windows": 8}], ids=["soft", "sealed"])
@pytest.mark.system
def test_it_learns_and_its_saved_file_is_audited_with_its_mask(keys, tmp_path):
    """To find the bright patch or the dark one is enough for a full score, so a true mask need not lie on both."""
    model = trained(Patch(), 1500, **keys)
    model.save(tmp_path / "model")
    frames = [Patch().reset(seed=seed) for seed in range(16)]
    pictures, patch = np.stack([obs for obs, _ in frames]), frames[0][1]["patch"]
    masks = Inspector(model, Patch).maps(pictures, "mask")["mask"]["image"]
    is_found, is_bright = masks[:, patch].mean(1) > 10 * masks.mean((1, 2)), pictures.max((1, 2, 3)) == 250
    assert is_found[is_bright].all() or is_found[~is_bright].all()
    given = [
        f"policy=sb3:{tmp_path / 'model.zip'}",
        "task=Gym",
        "task.id=toy_envs:ToyPatch-v0",
        "task.segmentation=patch",
    ]
    maskppo("audit", *given, "methods=[mask]", "episodes=24", f"out={tmp_path}")
    result = read_json(tmp_path / "audit.json")
    assert result["verdict"]["supported"] and result["undisturbed"]["mean"] > 0.95
    assert ("seal" in result) == bool(keys)


def test_it_learns_to_catch_a_small_dim_ball_among_bright_scenery():
    """To ignore the ball and wait in the middle scores about 0.4, which is all that `foreground=False` learns."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = MaskPPO("CnnPolicy", make_vec_env(Catch, 32), n_steps=12, batch_size=96, n_epochs=4, gamma=0.9, seed=1)
    assert evaluate_policy(model.learn(10_000), make_vec_env(Catch, 32, seed=99), 320)[0] > 0.55


@pytest.mark.parametrize(("foreground", "first", "least"), [(True, [0, 15], [0, 10]), (False, [0.5, 15], None)])
def test_a_pedal_starts_released_and_can_be_released_fully(foreground, first, least):
    """CarRacing's car crawls while any brake is on. Weights from before the foreground keep their tanh."""
    env = gymnasium.wrappers.RescaleAction(Patch(continuous=True), np.float32([0, 10]), np.float32([1, 20]))
    model, obs = MaskPPO("CnnPolicy", env, policy_kwargs={"foreground": foreground}), env.reset(seed=0)[0]
    assert model.predict(obs, deterministic=True)[0] == pytest.approx(first, abs=0.2)
    model.policy.hosted.network.policy.output_layer.bias.data.fill_(-1.5)
    action = Inspector(model, env)._opened.agent.act(obs).action.tolist()
    assert action == least if least else action == pytest.approx([0.05, 10.5], abs=0.03)


def test_the_inspector_plays_what_predict_does_and_a_loaded_model_trains_on(tmp_path):
    def make():
        env = gymnasium.wrappers.RescaleAction(Patch(continuous=True), np.float32([0, -5]), np.float32([10, 3]))
        space = gymnasium.spaces.Dict(eye=env.observation_space, gear=gymnasium.spaces.Discrete(3))
        return gymnasium.wrappers.TransformObservation(env, lambda obs: {"eye": obs, "gear": 2}, space)

    model = trained(make(), policy="MultiInputPolicy", hidden=16)
    model.save(tmp_path / "model")
    model.policy.save(str(tmp_path / "policy"))
    loaded, obs = MaskPPO.load(tmp_path / "model", make()), make().reset(seed=1)[0]
    agent = Inspector(model, make)._opened.agent
    ours = [agent.act(obs).action.numpy() for _ in range(2)]
    for other in (model, loaded, type(model.policy).load(str(tmp_path / "policy"))):
        assert np.allclose(ours, other.predict(obs, deterministic=True)[0], atol=1e-5)
    assert np.abs(ours[0]).max() < 2, "near zero, in both ranges"
    statistics = loaded.policy.hosted.network.camera_extractor[0].norm.running_mean.clone()
    loaded.learn(64)
    assert loaded.num_timesteps == 64 and loaded.policy.hosted.network.camera_extractor[0].norm.running_mean.equal(
        statistics
    )


@pytest.mark.parametrize("n_steps", [64, 384])
def test_it_takes_the_steps_and_rates_that_ppo_would_and_a_callback_sees_each(n_steps):
    steps = []
    model = MaskPPO("CnnPolicy", Patch(), lambda left: 1e-3 * left, n_steps=n_steps, n_epochs=1)
    model.learn(n_steps, lambda *_: steps.append(model.num_timesteps) or True)
    assert steps == list(range(1, n_steps + 1)) and model.policy.optimizer.param_groups[0]["lr"] == 0


def test_a_callback_can_stop_the_first_step():
    assert MaskPPO("CnnPolicy", Patch()).learn(1000, lambda *_: False).num_timesteps == 1


def test_the_first_update_sees_nearly_the_policy_that_acted():
    model = MaskPPO("CnnPolicy", Patch(), 0.0, n_steps=64, n_epochs=1, seed=0).learn(64)
    assert model.policy.hosted.is_calibrated and model.logger.name_to_value["train/approx_kl"] < 1e-3


def test_an_input_that_it_was_not_trained_with_is_passed_over():
    def make(*names):
        space = gymnasium.spaces.Dict(dict.fromkeys(names, Patch().observation_space))
        return gymnasium.wrappers.TransformObservation(Patch(), lambda obs: dict.fromkeys(names, obs), space)

    model = MaskPPO("MultiInputPolicy", make("camera"), n_steps=64)
    assert Inspector(model, make("camera", "target")).cameras == ["camera"]


def test_the_mask_loss_adds_exactly_its_own_gradient():
    policy = trained(Patch(), mask_loss={"weight": 0.5, "every": 1}).policy
    obs, actions = torch.randint(256, (4, 3, 84, 84)).float(), torch.zeros(4, dtype=torch.long)
    network = policy.hosted.network

    def gradient(loss):
        return torch.autograd.grad(loss, network.policy.attention.weight, materialize_grads=True)[0]

    carried = gradient(3 * policy.evaluate_actions(obs, actions)[0].sum())
    own = gradient(0.5 * mask_attention_loss(network, policy.hosted(obs), 0.01, "learned").loss)
    assert own.abs().sum() > 0 and torch.allclose(carried, own)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"net_arch": [64]}, "net_arch"),
        ({"windows": 8, "mask_loss": {"weight": 1}}, "soft masks"),
        ({"vectors": ["a"]}, "policy_kwargs.vectors"),
    ],
)
def test_a_setting_that_it_would_ignore_is_refused(keys, words):
    with pytest.raises(UserError, match=words):
        MaskPPO("CnnPolicy", Patch(), policy_kwargs=keys)
