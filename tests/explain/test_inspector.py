"""Other people's policies and environments."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from toy_envs import InOwnLayout, Patch, PatchReader
from wrapped_policies import KINDS, as_module, as_onnx, as_rl_games, contrib, sb3

import isaac_maskppo
from isaac_maskppo import Inspector, Method, UserError
from isaac_maskppo.contracts.observation import cameras_of
from isaac_maskppo.explain.evaluation import play
from isaac_maskppo.explain.maps import methods as registry
from isaac_maskppo.sources.environments.opening import open_task
from isaac_maskppo.utils.player import Player


def bright_frame(env):
    return next(obs for obs, _ in (env.reset(seed=seed) for seed in range(9)) if env.bright)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """By size. An export is slow, and is the same for either layout."""
    return functools.cache(lambda size: as_onnx(Patch(size), tmp_path_factory.mktemp("onnx")))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("size", [(68, 68), (72, 96)])
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_finds_the_patch_through_every_adapter(kind, size, channels_first, tmp_path, exported):
    (build, expected), env = KINDS[kind], Patch(size, channels_first, continuous=kind == "SAC")
    policy = exported(size) if kind == "onnx" else build(env, tmp_path)
    maps = Inspector(policy, env).maps(bright_frame(env)[None])
    assert list(maps) == expected
    for method, by_camera in maps.items():
        (found,) = by_camera["image"]
        row, column = np.unravel_index(found.argmax(), found.shape)
        assert found.shape == size, method
        assert 0 <= row - Patch.TOP < Patch.SIDE and 0 <= column - Patch.LEFT < Patch.SIDE, method


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN, sb3.SAC, sb3.TD3, contrib.RecurrentPPO])
def test_a_saved_model_plays_as_its_own_library_plays_it(algorithm, tmp_path):
    env, recurrent = Patch(continuous=algorithm in (sb3.SAC, sb3.TD3)), algorithm is contrib.RecurrentPPO
    if algorithm is sb3.SAC:
        env.action_space = gymnasium.spaces.Box(2, 7, (2,))
    sizes = {"n_steps": 64} if recurrent or algorithm is sb3.PPO else {"buffer_size": 1}
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    model = algorithm("CnnLstmPolicy" if recurrent else "CnnPolicy", env, policy_kwargs=small, device="cpu", **sizes)
    model.save(tmp_path / "model.zip")
    player, state = Player(Inspector(f"sb3:{tmp_path}/model", env)._opened.agent), None
    for batch in np.random.default_rng(0).integers(256, size=(3, 4, 84, 84, 3), dtype=np.uint8):
        theirs, state = model.predict(batch, state, deterministic=True)
        np.testing.assert_allclose(player.act(torch.from_numpy(batch)).action, theirs, atol=1e-5)
    if recurrent:
        np.testing.assert_allclose(player.state[0].transpose(0, 1), state[0], atol=1e-5)


def test_a_recurrent_normalising_rl_games_player_acts_as_it_does_itself():
    env = Patch()
    theirs = as_rl_games(env, None, rnn=True)
    theirs.model.running_mean_std.running_mean += 0.3
    inspector, theirs.has_batch_dimension, theirs.batch_size = Inspector(theirs, env), True, 4
    ours = Player(inspector._opened.agent)
    theirs.init_rnn()
    for batch in torch.randint(256, (3, 4, 84, 84, 3), dtype=torch.uint8):
        assert ours.act(batch).action.tolist() == theirs.get_action(batch, True).tolist()
    torch.testing.assert_close(ours.state[0].transpose(0, 1), theirs.states[0])
    assert inspector.maps(batch[:1].numpy(), ["integrated_gradients"])["integrated_gradients"]["image"].max() > 0


def test_a_nature_cnns_cells_are_placed_by_its_receptive_field_and_its_mode_is_left_alone():
    model = sb3.PPO("CnnPolicy", Patch(), n_steps=64, device="cpu")
    model.policy.train()
    placement = Inspector(model, Patch())._opened.agent.anatomy.sites[0]["image"].placement
    for axis in (placement.down, placement.across):
        assert axis.cells == slice(0, 7) and axis.seen == (0, 83)
        assert axis.stride == pytest.approx(8, abs=0.2) and axis.offset == pytest.approx(17.5, abs=1)
    assert model.policy.training


def as_vector_of_sb3():
    from stable_baselines3.common.env_util import make_vec_env

    return sb3.common.vec_env.VecTransposeImage(make_vec_env(Patch, 3))


@pytest.mark.parametrize(
    "build",
    [
        lambda: "toy_envs:ToyPatch-v0",
        Patch,
        lambda: Patch,
        lambda: gymnasium.make_vec("ToyPatch-v0", 3, "sync"),
        lambda: gymnasium.make_vec("ToyPatch-v0", 3, "sync", {"autoreset_mode": "SameStep"}),
        as_vector_of_sb3,
    ],
)
def test_every_kind_of_environment_is_audited_with_pointing(build, tmp_path):
    env = build()
    inspector = Inspector(as_module(Patch(channels_first=hasattr(env, "venv")), None), env, segmentation="patch")
    result = inspector.audit(tmp_path, episodes=12, frames=3, methods=["gradient_x_activation"], fill="zero")
    assert result == read_json(tmp_path / "audit.json") and result["undisturbed"]["mean"] == pytest.approx(1)
    assert result["methods"]["gradient_x_activation"]["strict_pointing"] == 1 and result["frames"] == 36
    assert result["verdict"]["ranking"][0]["beats_random"] and "no edits of its" in result["skipped"]["counterfactual"]


class Uneven(Patch):
    """Its seed decides how long it lasts."""

    def reset(self, *, seed=None, options=None):
        found = super().reset(seed=seed)
        self.steps = int(self.np_random.integers(-3, 3))
        return found


@pytest.mark.parametrize("vector", [False, True])
def test_episodes_of_uneven_length_are_counted_from_their_own_starts_and_repeat_exactly(vector):
    task = open_task(gymnasium.vector.SyncVectorEnv([Uneven] * 3) if vector else Uneven, 3, None, None)
    policy, times = Player(Inspector(as_module(Patch(), None), Patch())._opened.agent), {}

    def watch(moment):
        for episode, time in zip(moment.episode.tolist(), moment.time.tolist()):
            times.setdefault(episode, []).append(time)

    records = play(task, policy, 8, 1, watch)
    assert all(times[number] == list(range(round(3 * one["score"]))) for number, one in enumerate(records))
    assert len({one["score"] for one in records}) > 2 and play(task, policy, 8, 1) == records


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 1), (4, 20, 30), (20, 30, 12), (4, 20, 30, 3), (2, 3, 20, 30)])
def test_any_layout_is_read_and_written_back(shape):
    (camera,) = cameras_of(gymnasium.spaces.Box(0, 255, shape, np.uint8))
    obs = torch.randint(256, (2, *shape), dtype=torch.uint8)
    assert camera.size == (20, 30) and camera.shown(obs, 1).shape == (20, 30, 3)
    assert torch.equal(camera.write(obs, camera.read(obs).float()), obs)
    assert not cameras_of(gymnasium.spaces.Box(-np.inf, np.inf, (8, 17)))  # stacked vectors


class TwoEyes(torch.nn.Module):
    """One encoder for both cameras, of which only the second counts."""

    def __init__(self):
        super().__init__()
        self.eye = InOwnLayout(PatchReader((84, 84)), False)

    def forward(self, obs):
        return 0 * self.eye(obs["left"]) + self.eye(obs["right"]) + 0 * obs["joints"]


def with_two_cameras():
    env, spaces = Patch(), gymnasium.spaces
    space = spaces.Dict(left=env.observation_space, right=env.observation_space, joints=spaces.Box(0, 1, (2,)))
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: {"left": obs, "right": obs, "joints": np.zeros(2)}, space
    )


def test_each_camera_has_its_own_maps_on_the_page_and_in_the_audit(tmp_path, open_page):
    inspector, frame = Inspector(TwoEyes(), with_two_cameras), bright_frame(Patch())[None]
    for maps in inspector.maps({"left": frame, "right": frame, "joints": np.zeros((1, 2))}).values():
        assert maps["left"].max() == 0 < maps["right"].max()
    brief = {"methods": ["gradient_x_activation"], "episodes": 2}
    assert inspector.audit(tmp_path, **brief)["methods"]["gradient_x_activation"]["share_on_right"] == 1
    assert "no segmentation" in open_page(tmp_path / "audit.html").inner_text("body")
    inspector.explain(tmp_path, **brief)
    page = open_page(tmp_path / "index.html")
    page.wait_for_selector("body[data-shown]")
    assert "policy, left (all zero)" in page.inner_text("#takes") and page.is_hidden("#values")
    assert np.load(tmp_path / "episode_0.npz")["policy_gradient_x_activation_right"].shape == (3, 16, 16)


def test_a_users_own_methods_are_ranked_with_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    isaac_maskppo.register_method(Method("oddness", lambda probe: (probe.image.mean(1) - 75).numpy()))

    def top_edge(probe):
        return torch.linspace(1, 0, 5)[None, :, None].expand(len(probe.image), 5, 7)

    result = Inspector(as_module(Patch(), None), Patch).audit(tmp_path, episodes=16, methods=["oddness", top_edge])
    assert [(row["method"], row["beats_random"]) for row in result["verdict"]["ranking"]] == [
        ("oddness", True),
        ("top_edge", False),
    ]
    assert result["verdict"]["warnings"] == [
        f"The {name} map hardly changes when every weight is random." for name in ("oddness", "top edge")
    ]


def test_act_takes_one_numpy_observation_and_refuses_what_would_go_wrong():
    env, policy = gymnasium.make("PandaGraspDumbbell-v0"), isaac_maskppo.load_policy("pretrained-ppo", "cpu")
    obs = env.reset(seed=0)[0]
    single = policy.act(obs)
    policy.reset()
    assert single.action.shape == (3,) and single.policy_mask.shape == (16, 16) and env.step(single.action)[0]
    torch.testing.assert_close(policy.act({key: one[None] / 255 for key, one in obs.items()}).action[0], single.action)
    for wrong, complaint in [
        ({**obs, "camera": obs["camera"].astype(np.float32)}, "floats from"),
        ({**obs, "camera": obs["camera"].astype(int)}, "int64"),
        ({**obs, "camera": obs["camera"].transpose(2, 0, 1)}, r"Give \(128, 128, 3\)"),
        ({**obs, "camera": obs["camera"][None]}, "batch sizes"),
        ({**obs, "camera": "picture"}, "array of numbers"),
        ({"obs": obs}, "Pass obs"),
        (obs["camera"], "dictionary"),
    ]:
        with pytest.raises(UserError, match=complaint):
            policy.act(wrong)


@pytest.mark.parametrize(
    ("policy", "env", "complaint"),
    [
        (lambda obs: np.zeros(len(obs)), "CartPole-v1", "no picture"),
        (lambda obs: np.zeros((len(obs), 5)), Patch, "do not fit"),
        (lambda obs: 1, Patch, "a row for each"),
        (lambda obs: np.full(len(obs), 7), Patch, "there are 2"),
        (torch.nn.Linear(5, 2), Patch, "fails on a batch"),
        (3, Patch, "not a policy"),
        (abs, 3, "not an environment"),
        (abs, "NoSuch-v0", "MODULE:NoSuch-v0"),
        (abs, "absent.mp4", "no recording"),
        ("pretrained", Patch, "chooses among 3"),
        ("absent.onnx", Patch, "no file"),
        ("sb3:absent.zip", Patch, "No such file"),
    ],
)
def test_a_mismatch_is_named_at_once(policy, env, complaint):
    with pytest.raises(UserError, match=complaint):
        Inspector(policy, env)


def test_a_pickle_loads_only_behind_its_prefix(refused, tmp_path):
    torch.save(as_module(Patch(), None), tmp_path / "module.pt")
    task = "task=Gym", "task.id=toy_envs:ToyPatch-v0", "episodes=3"
    assert "policy=torch:module.pt" in refused("eval", "policy=module.pt", *task)
    assert "policy=torch:FILE" in refused("eval", "checkpoint=module.pt", *task)
    maskppo("eval", "policy=torch:module.pt", *task, "out=eval.json")
    assert read_json(tmp_path / "eval.json")["mean_score"] == pytest.approx(1)


class UntilRight(Patch):
    """It ends at the first right answer to a bright patch, or after 100 steps."""

    def step(self, action):
        won = bool(self.bright and action == 1)
        obs, _, _, _, info = super().step(action)
        return obs, float(won), won, self.steps == 100, info


def test_an_audit_is_sized_by_how_long_a_hampered_agent_plays(tmp_path):
    inspector = Inspector(as_module(Patch(), None), UntilRight)
    result = inspector.audit(tmp_path, methods=["gradcam"], checks=["randomisation"])
    assert result["episodes"] == 16 and result["frames"] < 80


def test_a_map_is_not_approved_on_a_handful_of_episodes(tmp_path):
    inspector, brief = Inspector(as_module(Patch(), None), UntilRight), {"checks": ["deletion"], "game_steps": 10}
    few, enough = (
        inspector.audit(tmp_path, methods=["gradient_x_activation"], episodes=count, fill="zero", **brief)["verdict"]
        for count in (3, 8)
    )
    assert few["ranking"][0]["mean"] > 0 and "Too few episodes to judge gradient x activation" in few["summary"]
    assert not few["ranking"][0]["beats_random"] and enough["ranking"][0]["beats_random"]
