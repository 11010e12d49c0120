"""Environments of every structure are played as they are, and are left as they were."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import maskppo, read_json
from signals import Detector, Signal, bright, checked, lies_on, one_row, sees_light, sees_red, tinted, unit

import isaac_maskppo
from isaac_maskppo import Inspector
from isaac_maskppo.contracts import checks

sb3 = pytest.importorskip("stable_baselines3")


class Nested(Signal):
    def __init__(self):
        super().__init__(lambda on: {"head": ({"rgb": bright(on)},)})
        body = spaces.Dict(gears=spaces.MultiDiscrete([3, 4]), switches=spaces.MultiBinary(2), name=spaces.Text(3))
        self.observation_space = spaces.Dict(head=self.observation_space["head"], body=body)

    def observe(self):
        body = {"gears": self.np_random.integers([3, 4]), "switches": np.ones(2, np.int8), "name": "a"}
        return {**super().observe(), "body": body}


gymnasium.register("ToyNested-v0", Nested)


@pytest.mark.parametrize("vector", [False, True])
def test_a_policy_gets_a_nested_observation_in_its_own_structure(vector):
    policy = Detector(lambda obs: unit(obs["head"][0]["rgb"]) + 0 * obs["body"]["gears"].sum())
    inspector = Inspector(policy, gymnasium.vector.SyncVectorEnv([Nested] * 2) if vector else Nested)
    obs = {**one_row(Nested().draw(True)), "body": {"gears": np.zeros((1, 2), int), "switches": np.ones((1, 2), int)}}
    assert all(lies_on(maps["head/0/rgb"][0]) for maps in inspector.maps(obs).values())
    result = inspector.shortcuts(episodes=24, factors=["blur"])
    assert result["baseline"] == 1 and result["unused_inputs"] == ["body/gears", "body/switches"]


def test_a_nested_observation_is_trained_on_explained_and_acted_on(tmp_path):
    task = "task=Gym", "task.id=test_foreign_environments:ToyNested-v0"
    maskppo("train", *task, "num_envs=4", "max_iterations=1", "episodes=2", f"run_dir={tmp_path}/run")
    maskppo("explain", f"checkpoint={tmp_path}/run", "episodes=1", "methods=mask", "video=none", f"out={tmp_path}")
    assert read_json(tmp_path / "explain.json")["checked"]
    assert isaac_maskppo.load_policy(tmp_path / "run").act(Nested().reset(seed=0)[0]).action in (0, 1)


class Reporting(Signal):
    def step(self, action):
        obs, reward, *ends, _ = super().step(action)
        return obs, reward, *ends, {"is_success": bool(reward)}


class OldVector(gymnasium.vector.VectorWrapper):
    """Gives `final_info` as Gymnasium 0.29 did: an array with a dictionary or None for each environment."""

    def step(self, actions):
        *others, info = super().step(actions)
        if "final_info" in info:
            rows = zip(info["_final_info"], info["final_info"]["is_success"])
            info["final_info"] = np.array([{"is_success": won} if ended else None for ended, won in rows])
        return (*others, info)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled", "0.29"])
def test_success_is_read_in_every_autoreset_mode(mode):
    makers = [lambda steps=steps: Reporting(steps=steps) for steps in (1, 2, 4)]
    envs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode.replace("0.29", "SameStep"))
    result = Inspector(sees_light, OldVector(envs) if mode == "0.29" else envs).shortcuts(episodes=9, factors=["blur"])
    assert result["measure"] == "success" and result["baseline"] == 1 and result["paired"]


@pytest.mark.parametrize("is_vector", [True, False])
def test_an_environment_of_tensors_is_given_tensors_and_its_success_is_read(is_vector):
    def converted(change, value):
        if isinstance(value, dict):
            return {key: converted(change, part) for key, part in value.items() if key != "final_obs"}
        return change(value)

    class Tensors(gymnasium.vector.VectorWrapper if is_vector else gymnasium.Wrapper):
        def reset(self, **keys):
            return tuple(converted(torch.tensor, part) for part in self.env.reset(**keys))

        def step(self, action):
            return tuple(converted(torch.tensor, part) for part in self.env.step(action.numpy()[()]))

    inner = gymnasium.vector.SyncVectorEnv([Reporting] * 3, autoreset_mode="SameStep") if is_vector else Reporting()
    result = Inspector(sees_light, Tensors(inner)).shortcuts(episodes=9, factors=["blur"])
    assert result["measure"] == "success" and result["baseline"] == 1 and result["paired"]


def test_normalisers_and_logs_are_left_as_they_were_and_scores_are_not_scaled(tmp_path):
    def build():
        env = sb3.common.monitor.Monitor(Signal(), str(tmp_path / "log"))
        return gymnasium.wrappers.NormalizeReward(env)

    inner = build()
    envs = sb3.common.vec_env.VecNormalize(sb3.common.vec_env.DummyVecEnv([lambda: inner]))
    envs.reset()
    for _ in range(40):
        envs.step(np.ones(1, int))
    statistics = envs.obs_rms, envs.ret_rms, inner.return_rms
    before = copy.deepcopy([vars(one) for one in statistics])
    log = (tmp_path / "log.monitor.csv").read_text()
    result = Inspector(lambda obs: obs[:, 28, 8, 0] > 0, envs).shortcuts(episodes=8, factors=["delay"])
    assert result["baseline"] == pytest.approx(1) and checked(result, checks.UNCHANGED)["outcome"] == "repaired"
    assert statistics == (envs.obs_rms, envs.ret_rms, inner.return_rms) and envs.training and envs.norm_reward
    np.testing.assert_equal([vars(one) for one in statistics], before)
    assert (tmp_path / "log.monitor.csv").read_text() == log and len(inner.env.episode_returns) == 40


class FiveLives(Signal):
    """Each step costs a life, and pays the lives that it began with."""

    def reset(self, **keys):
        self.left, self.ale = 5, self
        return super().reset(**keys)

    def lives(self):
        return self.left

    def step(self, action):
        self.left -= 1
        return self.observe(), self.left + 1.0, self.left == 0, False, {}


def a_life_at_a_time():
    return sb3.common.atari_wrappers.EpisodicLifeEnv(sb3.common.monitor.Monitor(FiveLives()))


@pytest.mark.parametrize("vector", [None, "DummyVecEnv", "SubprocVecEnv"])
def test_where_a_life_is_an_episode_each_begins_a_new_game_and_the_environment_plays_on_afterwards(vector):
    keys = {"start_method": "fork"} if vector == "SubprocVecEnv" else {}
    env = getattr(sb3.common.vec_env, vector)([a_life_at_a_time], **keys) if vector else a_life_at_a_time()
    assert Inspector(sees_light, env).shortcuts(episodes=6, factors=["delay"])["baseline"] == 5
    env.reset()
    assert env.step(np.ones(1, int) if vector else 1)[1] >= 1
    env.close()


class Curriculum(Signal):
    """From its episode number `start`, each pays less than the one before."""

    def __init__(self, start=0):
        super().__init__(tinted)
        self.episodes = -start

    def prize(self):
        self.episodes += 1
        return 1 / (1 + max(0, self.episodes) / 20)


class Unseeded(Signal):
    def __init__(self):
        super().__init__(tinted)
        self.coin = np.random.default_rng(3)

    def toss(self):
        return bool(self.coin.integers(2))


@pytest.mark.parametrize("env", [Curriculum, lambda: Curriculum(start=20), Unseeded])
def test_where_seeds_do_not_repeat_only_the_real_shortcut_is_found(env):
    result = Inspector(sees_red, env).shortcuts(episodes=48, factors=["blur", "jpeg", "noise", "grey"], num_envs=8)
    assert not result["paired"] and checked(result, checks.PAIRED)["outcome"] == "repaired"
    assert [name for name, factor in result["factors"].items() if factor["flagged"]] == ["grey"]


def test_a_drifting_score_supports_no_map_that_knows_nothing():
    def corner(probe):
        return np.broadcast_to(np.arange(40.0), (len(probe.image), 40, 40))

    blind = Inspector(lambda obs: np.ones(len(obs), int), Curriculum)
    verdict = blind.audit(episodes=16, methods=[corner], checks=["deletion"])["verdict"]
    assert verdict["outcome"] != "holds"


def test_copies_that_were_asked_for_leave_a_users_own_curriculum_where_it_was():
    env = Curriculum()
    Inspector(sees_red, env).shortcuts(episodes=8, factors=["blur"], num_envs=8)
    assert env.episodes == 0
