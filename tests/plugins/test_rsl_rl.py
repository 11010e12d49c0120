"""Our models in the real RSL-RL, and its policies in the inspector. `make test-isaaclab` runs these."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
import yaml

pytest.importorskip("rsl_rl")

from rsl_rl.models import CNNModel
from rsl_rl.modules import RNN
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.utils.player import Player

MASKED, SEALED = (f"isaac_maskppo.plugins.rsl_rl:{name}Model" for name in ("Masked", "Sealed"))
GAUSSIAN = {"class_name": "GaussianDistribution", "init_std": 0.7}
CNN = {"cnn_cfg": {"output_channels": [8, 8], "kernel_size": 4, "stride": 2, "activation": "relu"}, "hidden_dims": [16]}
SIDE, SPOT = 64, 8


def frames(places):
    """A red spot, which belongs to the left or to the right. Its place along the picture is from -1 to 1."""
    pictures = torch.full((len(places), 3, SIDE, SIDE), 0.3)
    for picture, place in zip(pictures, places.tolist()):
        left = round((place + 1) / 2 * (SIDE - SPOT))
        picture[0, 24 : 24 + SPOT, left : left + SPOT] = 1
    return {
        "policy": pictures - pictures.mean((2, 3), keepdim=True),
        "joints": 100 + torch.randn(len(places), 2),
        "critic": places[:, None],
    }


class Spots:
    """For the trainer. The best action is twice the spot's place, and so beyond -1 to 1."""

    num_envs, num_actions, max_episode_length, device, cfg = 32, 1, 1, "cpu", {}

    def get_observations(self):
        self.places = 2 * torch.rand(self.num_envs) - 1
        return TensorDict(frames(self.places), batch_size=[self.num_envs])

    def step(self, actions):
        reward = -(actions[:, 0] - 2 * self.places).abs()
        return self.get_observations(), reward, torch.ones(self.num_envs, dtype=torch.long), {}


class Spot(gymnasium.Env):
    """For the inspector."""

    action_space = gymnasium.spaces.Box(-3, 3, (1,))
    observation_space = gymnasium.spaces.Dict(
        {name: gymnasium.spaces.Box(-np.inf, np.inf, part.shape[1:]) for name, part in frames(torch.zeros(1)).items()}
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1)
        self.obs = {name: part[0].numpy() for name, part in frames(torch.tensor([self.place]).float()).items()}
        self.obs["joints"][:] = 100
        return self.obs, {}

    def step(self, action):
        return self.obs, -abs(float(action[0]) - 2 * self.place), True, False, {}


class RecurrentCNN(CNNModel):
    is_recurrent = True

    def __init__(self, *arguments, rnn_type, **keys):
        super().__init__(*arguments, **keys)
        self.rnn = RNN(self._get_latent_dim(), self._get_latent_dim(), 2, rnn_type)

    def get_latent(self, obs, masks=None, hidden_state=None):
        return self.rnn(super().get_latent(obs), masks, hidden_state).squeeze(0)

    def reset(self, dones=None, hidden_state=None):
        self.rnn.reset(dones, hidden_state)

    def get_hidden_state(self):
        return self.rnn.hidden_state


def configuration(actor, critic=None, groups=("policy",), **algorithm):
    sees = critic is not None and critic["class_name"] != "RNNModel"
    return {
        "class_name": "OnPolicyRunner",
        "num_steps_per_env": 4,
        "save_interval": 100,
        "obs_groups": {"actor": list(groups), "critic": list(groups) if sees else ["critic"]},
        "actor": {"distribution_cfg": GAUSSIAN, **actor},
        "critic": critic or {"class_name": "MLPModel", "hidden_dims": [16]},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": 2,
            "num_mini_batches": 2,
            "entropy_coef": 0.0,
            "schedule": "fixed",
            "learning_rate": 2e-3,
            **algorithm,
        },
    }


def trained(cfg, updates=1, folder=None):
    torch.manual_seed(0)
    runner = OnPolicyRunner(Spots(), copy.deepcopy(cfg))
    runner.learn(updates)
    if folder:
        (folder / "params").mkdir()
        (folder / "params/agent.yaml").write_text(yaml.dump({**cfg, "tagged": (1, 2)}))
        torch.save(runner.alg.save(), folder / "model_10.pt")
        (folder / "model_9.pt").write_text("an earlier one")
    return runner


def batch(count=5):
    return frames(torch.linspace(-0.9, 0.9, count))


def own_actions(runner, obs):
    with torch.no_grad():
        return runner.get_inference_policy()(TensorDict(obs, batch_size=[len(obs["policy"])]))


def agent_of(policy):
    return Inspector(policy, Spot)._opened.agent


def test_it_learns_actions_beyond_one_with_its_mask_on_the_spot():
    runner = trained(configuration({"class_name": MASKED}), updates=40)
    obs = batch()
    assert own_actions(runner, obs)[:, 0] == pytest.approx(2 * obs["critic"][:, 0], abs=0.5)
    masks = Inspector(runner, Spot).maps(obs, ["mask"])["mask"]["policy"]
    spot = obs["policy"][:, 0].numpy() > 0.3
    assert masks[spot].mean() > 3 * masks[~spot].mean()


def test_the_mask_loss_lowers_the_mask_from_its_start_on():
    def mean_mask(**mask_loss):
        runner = trained(configuration({"class_name": MASKED, "mask_loss": mask_loss}), updates=3)
        return float(agent_of(runner).respond(batch(), None).masks["policy"].policy.mean())

    without = mean_mask(weight=0)
    assert mean_mask(weight=10, start_step=10_000) == mean_mask(weight=10) == without
    assert mean_mask(weight=10, start_step=0) < mean_mask(weight=10, start_step=256) < without


@pytest.mark.parametrize("shared", [False, True])
def test_only_a_trained_value_branch_is_shown(shared, tmp_path):
    critic = {"class_name": MASKED} if shared else None
    runner = trained(configuration({"class_name": MASKED}, critic, share_cnn_encoders=shared), folder=tmp_path)
    for policy in (runner, f"rsl_rl:{tmp_path}"):
        response = agent_of(policy).respond(obs := batch(), None)
        assert (response.value is not None) == (response.masks["policy"].value is not None) == shared
        if shared:
            assert torch.allclose(response.value, runner.alg.critic(TensorDict(obs, [5]))[:, 0], atol=1e-5)


def test_a_shared_network_is_in_the_optimiser_once():
    algorithm = trained(configuration({"class_name": MASKED}, {"class_name": MASKED}, share_cnn_encoders=True)).alg
    (group,) = algorithm.optimizer.param_groups
    assert len(group["params"]) == len(set(group["params"]))
    assert set(group["params"]) > set(algorithm.actor.cnns.parameters())
    assert {int(state["step"]) for state in algorithm.optimizer.state.values()} == {4}


class StartsBlank(Spots):
    """As a tiled camera can, for the observations before the first step."""

    largest_action = 0.0
    has_stepped = False

    def get_observations(self):
        obs = super().get_observations()
        obs["policy"] *= self.has_stepped
        return obs

    def step(self, actions):
        self.has_stepped, self.largest_action = True, max(self.largest_action, float(actions.abs().max()))
        return super().step(actions)


def test_a_camera_that_starts_blank_does_not_inflate_the_actions():
    torch.manual_seed(0)
    runner = OnPolicyRunner(env := StartsBlank(), configuration({"class_name": MASKED}, learning_rate=1e-6))
    runner.learn(2)
    assert env.largest_action < 5 * GAUSSIAN["init_std"] and own_actions(runner, batch()).abs().max() < 0.1


class OnCpus(OnPolicyRunner):
    """RSL-RL's own insists on a GPU for each process."""

    def _configure_multi_gpu(self):
        self.is_distributed, self.gpu_world_size = True, 2
        self.gpu_global_rank = self.gpu_local_rank = rank = torch.distributed.get_rank()
        self.cfg["multi_gpu"] = {"global_rank": rank, "local_rank": rank, "world_size": 2}


def train_as_one_of_two(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name in (MASKED, SEALED):
        torch.manual_seed(rank)
        actor = {"class_name": name, "obs_normalization": True}
        cfg = configuration(actor, {"class_name": name}, ("policy", "joints"), share_cnn_encoders=True)
        runner = OnCpus(Spots(), cfg)
        before = copy.deepcopy(runner.alg.actor.state_dict())
        runner.learn(2)
        torch.save([before, runner.alg.actor.state_dict()], folder / f"{name}.{rank}")
    torch.distributed.destroy_process_group()


def test_two_processes_train_one_network(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_one_of_two, (tmp_path,), nprocs=2)
    for name in (MASKED, SEALED):
        (start, first), (other_start, second) = (torch.load(tmp_path / f"{name}.{rank}") for rank in range(2))
        encoder = "cnns.network.camera_extractor.0.conv.weight"
        assert not start[encoder].equal(other_start[encoder]) and not start[encoder].equal(first[encoder])
        assert [key for key in first if not first[key].equal(second[key])] == []
        assert first["progress"].tolist() == [2, 2 * 2 * 4 * Spots.num_envs]


@pytest.mark.parametrize("groups", [("policy",), ("joints", "policy", "critic")])
@pytest.mark.parametrize("actor", [{"class_name": MASKED}, {"class_name": SEALED}, {"class_name": "CNNModel", **CNN}])
def test_every_form_of_a_policy_acts_as_the_runner_does(actor, groups, tmp_path):
    runner = trained(configuration({**actor, "obs_normalization": len(groups) > 1}, groups=groups), 3, tmp_path)
    runner.export_policy_to_jit(str(tmp_path / "exported"))
    runner.export_policy_to_onnx(str(tmp_path / "exported"))
    expected = own_actions(runner, obs := batch())
    assert expected.std() > 1e-3
    files = [f"rsl_rl:{tmp_path}", f"torch:{tmp_path}/exported/policy.pt", tmp_path / "exported/policy.onnx"]
    for policy in (runner, runner.get_inference_policy(), *files):
        assert torch.allclose(agent_of(policy).respond(obs, None).action, expected, atol=1e-4), policy


def test_an_export_away_from_its_run_is_refused_only_if_its_inputs_are_in_doubt(tmp_path):
    class Plain(Spot):
        observation_space = gymnasium.spaces.Dict({name: Spot.observation_space[name] for name in ("policy", "critic")})

    class Two(Spot):
        observation_space = gymnasium.spaces.Dict({**Spot.observation_space, "side": Spot.observation_space["policy"]})

        def reset(self, **keys):
            obs, info = super().reset(**keys)
            return {**obs, "side": obs["policy"]}, info

    runner = trained(configuration({"class_name": "CNNModel", **CNN}))
    runner.export_policy_to_jit(str(tmp_path))
    script = torch.jit.load(tmp_path / "policy.pt")
    assert Inspector(script, Plain).maps(batch(), ["occlusion"])["occlusion"]["policy"].any()
    with pytest.raises(UserError, match="in which order"):
        Inspector(script, Two)


def test_a_sealed_model_reads_only_its_windows():
    agent = agent_of(trained(configuration({"class_name": SEALED, "windows": 4}), updates=2))
    first = agent.respond(obs := batch(), None)
    shown = first.shown["policy"][:, None]
    assert 0 < shown.float().mean() < 0.3
    nudged = agent.respond({"policy": obs["policy"] + 1e-3 * torch.rand(5, 3, SIDE, SIDE) * ~shown}, None)
    kept = (nudged.shown["policy"] == first.shown["policy"]).flatten(1).all(1)
    assert kept.any() and torch.allclose(nudged.action[kept], first.action[kept], atol=1e-6)


def test_it_trains_beside_a_recurrent_critic_and_follows_its_vectors():
    critic = {"class_name": "RNNModel", "hidden_dims": [8], "rnn_hidden_dim": 8}
    cfg = configuration({"class_name": MASKED, "obs_normalization": True}, critic, ("policy", "joints"))
    vectors = trained(cfg, updates=2).alg.actor.cnns.network.vector_encoder
    assert vectors.mean.tolist() == pytest.approx([100, 100], abs=0.3)


@pytest.mark.parametrize("rnn_type", ["gru", "lstm"])
def test_a_recurrent_model_remembers_as_it_would_and_gets_its_own_state_back(rnn_type):
    keys = {"class_name": RecurrentCNN, "rnn_type": rnn_type, **CNN}
    keys["cnn_cfg"] = {**CNN["cnn_cfg"], "global_pool": "max"}
    runner = OnPolicyRunner(Spots(), configuration(keys))
    steps = [batch(), frames(torch.zeros(5)), batch()]
    expected = [own_actions(runner, obs) for obs in steps]
    assert not torch.allclose(expected[0], expected[2])
    left = runner.alg.actor.get_hidden_state()
    inspector = Inspector(runner, Spot)
    player = Player(inspector._opened.agent)
    assert all(torch.allclose(player.act(obs).action, one, atol=1e-6) for obs, one in zip(steps, expected))
    assert inspector.maps(batch(), ["occlusion"])["occlusion"]["policy"].any()
    assert runner.alg.actor.get_hidden_state() is left


def test_the_stock_network_is_audited_with_every_check():
    runner = trained(configuration({"class_name": "CNNModel", **CNN}, {"class_name": "CNNModel", **CNN}))
    inspector = Inspector(runner, Spot)
    assert inspector.maps(batch(), ["gradcam"], branch="value")
    result = inspector.audit(episodes=4, frames=4, methods=["gradient_x_activation"])
    assert result["randomisation"]


@pytest.mark.parametrize(
    ("actor", "groups", "message"),
    [
        ({"window": 3}, ["policy"], "windows"),
        ({}, ["joints"], "Masks need a picture"),
        ({"distribution_cfg": {"class_name": "HeteroscedasticGaussianDistribution"}}, ["policy"], "Use a Gaussian"),
    ],
)
def test_bad_settings_are_refused(actor, groups, message):
    with pytest.raises(UserError, match=message):
        OnPolicyRunner(Spots(), configuration({"class_name": MASKED, **actor}, groups=groups))


def test_a_checkpoint_says_what_it_lacks(tmp_path):
    trained(configuration({"class_name": "CNNModel", **CNN}), folder=tmp_path)
    with pytest.raises(UserError, match="policy=rsl_rl:"):
        agent_of(f"torch:{tmp_path}/model_10.pt")
    with pytest.raises(UserError, match="Cannot load"):
        agent_of(f"rsl_rl:{tmp_path}/model_9.pt")
    (tmp_path / "params/agent.yaml").unlink()
    with pytest.raises(UserError, match=r"params/agent\.yaml"):
        agent_of(f"rsl_rl:{tmp_path}")


@pytest.mark.parametrize(("version", "weights"), [("3 or earlier", "model_state_dict"), ("4", "actor_state_dict")])
def test_an_older_checkpoint_is_refused_by_its_version(version, weights, tmp_path):
    (tmp_path / "params").mkdir()
    (tmp_path / "params/agent.yaml").write_text("actor: {class_name: CNNModel, init_noise_std: 1.0}")
    torch.save({weights: {}}, tmp_path / "model_0.pt")
    with pytest.raises(UserError, match=f"RSL-RL {version}, and"):
        agent_of(f"rsl_rl:{tmp_path}")
