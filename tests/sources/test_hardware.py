"""An environment may be a real robot: it is never copied or closed, and only its owner's policy moves it."""

import gc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import maskppo
from signals import SPOT, bright

import isaac_maskppo
from isaac_maskppo import Inspector, UserError, check_task

CALLS = []  # all robots share one driver
QUICK = {"episodes": 3, "seed": 1}


class Robot(gymnasium.Env):
    """It takes absolute targets, so even zero is a large move. Its episodes differ in length, and never repeat."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (40, 40, 3), np.uint8), clock=spaces.Box(0, 1e6, (1,)))
    action_space = spaces.Box(-10, 10, (2,))

    def __init__(self, steps=2):
        self.steps = steps

    def __deepcopy__(self, memo):
        CALLS.append(("copy", self, None))
        return type(self)(self.steps)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        CALLS.append(("reset", self, None))
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        CALLS.append(("step", self, tuple(action)))
        self.time += 1
        return self.observe(), 1.0, self.time >= self.steps, False, {}

    def observe(self):
        return {"camera": bright(self.np_random.integers(2)), "clock": np.float32([len(CALLS)])}

    def close(self):
        CALLS.append(("close", self, None))


class SteadyRobot(Robot):
    """Its episodes repeat, so they are paired."""

    def observe(self):
        return {**super().observe(), "clock": np.zeros(1, "f")}


gymnasium.register("ToyRobot-v0", Robot)


def careful(obs):
    light = obs["camera"][(slice(None), *SPOT)].mean((1, 2, 3)) / 255
    return np.c_[5 + light / 10, np.full(len(light), 7)].astype("f")


def calls(kind):
    return [call for call in CALLS if call[0] == kind]


def assert_only_the_policy_moved_it():
    assert calls("step") and all(5 <= first <= 5.11 and second == 7 for _, _, (first, second) in calls("step"))


@pytest.fixture(autouse=True)
def _no_calls_yet():
    CALLS.clear()


def vector_of(robots):
    return gymnasium.vector.SyncVectorEnv([lambda robot=robot: robot for robot in robots])


def sb3_vector_of(robots):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    return vec_env.DummyVecEnv([lambda robot=robot: robot for robot in robots])


HANDED_OVER = {
    "object": lambda robots: robots[0],
    "function": lambda robots: lambda: robots[0],
    "wrapping function": lambda robots: lambda: gymnasium.wrappers.TimeLimit(robots[0], 9),
    "vector": vector_of,
    "VecEnv": sb3_vector_of,
}


@pytest.mark.parametrize("method", ["explain", "audit", "shortcuts"])
@pytest.mark.parametrize("way", HANDED_OVER)
def test_a_robot_sees_only_its_own_object_and_its_policys_actions(way, method):
    kind = Robot if way in ("object", "vector") else SteadyRobot
    robots = [kind(steps=2), kind(steps=4)]
    env = HANDED_OVER[way](robots)
    keys = {"factors": ["blur"]} if method == "shortcuts" else {"methods": ["centre"]}
    getattr(Inspector(careful, env), method)(**keys, **QUICK)
    assert_only_the_policy_moved_it()
    assert all(kind in ("reset", "step") and robot in robots for kind, robot, _ in CALLS)


def test_a_frozen_robot_is_borrowed_when_one_environment_is_asked_for():
    robot = SteadyRobot()
    gc.freeze()
    Inspector(careful, lambda: robot).explain(methods=["centre"], num_envs=1, **QUICK)
    assert CALLS and all(kind in ("reset", "step") for kind, _, _ in CALLS)


def test_maps_forecasts_and_the_checker_do_not_move_a_robot(tmp_path, capsys):
    robot = SteadyRobot()
    obs = {"camera": np.stack([bright(step % 3) for step in range(48)]), "clock": np.zeros((48, 1), "f")}
    np.savez(tmp_path / "log.npz", **obs, action=careful(obs), episode=np.arange(48) // 4)
    inspector = Inspector(careful, robot)
    inspector.maps({name: part[:1] for name, part in obs.items()}, ["centre"])
    inspector.forecast(recording=tmp_path / "log.npz", factors=["blur"])
    inspector.explain(recording=tmp_path / "log.npz", methods=["centre"], episodes=1)
    check_task(robot)
    assert set(CALLS) == {("reset", robot, None)} and "random_actions=True" in capsys.readouterr().err


def test_a_failed_check_closes_what_it_made_and_nothing_else():
    own = Robot()
    for env in (Robot, own):
        with pytest.raises(UserError, match="two different starts"):
            check_task(env)
    assert {robot for _, robot, _ in calls("close")} == {robot for _, robot, _ in calls("reset")} - {own} != set()


def test_a_robot_is_never_sent_the_actions_of_an_earlier_episode():
    latest = []

    def logged(obs):
        latest[:] = len(CALLS), tuple(careful(obs)[0])
        return careful(obs)

    class Strict(SteadyRobot):
        def step(self, action):
            assert latest == [len(CALLS), tuple(action)]
            return super().step(action)

    assert (
        Inspector(logged, Strict()).explain(methods=["centre"], episode=[1], frames=3)["checked"][-1]["outcome"]
        == "holds"
    )


def test_a_task_from_make_gets_the_policys_actions_in_every_row(monkeypatch):
    task = isaac_maskppo.make(num_envs=2, rl_device="cpu", overrides=["task.sensors.size=32"])
    sent, step = [], task.step
    monkeypatch.setattr(task, "step", lambda actions: sent.append(actions) or step(actions))
    monkeypatch.setattr(task, "close", lambda: pytest.fail("closed"))
    Inspector(lambda obs: np.full((len(obs["target"]), 3), 0.25, "f"), task).explain(methods=["centre"], episodes=1)
    assert sent and all((actions == 0.25).all() for actions in sent)


@pytest.mark.parametrize(("env", "keys"), [(Robot, {}), ("ToyRobot-v0", {}), (SteadyRobot(), {"num_envs": 3})])
def test_an_id_a_function_or_num_envs_gives_several_environments_which_are_closed(env, keys):
    Inspector(careful, env).explain(methods=["centre"], **QUICK, **keys)
    played = {robot for _, robot, _ in calls("step")}
    closed = {robot for _, robot, _ in calls("close")}
    assert len(played) == 3 and played <= closed and env not in closed


@pytest.mark.parametrize(
    "command",
    [
        "eval",
        "record out=OUT/log.npz",
        "explain out=OUT methods=centre video=none",
        "audit out=OUT methods=centre",
        "shortcuts out=OUT factors=blur",
    ],
)
def test_a_command_sends_a_robot_only_its_policys_actions(command, tmp_path):
    task = "task=Gym", "task.id=ToyRobot-v0", "num_envs=1", "episodes=3"
    maskppo(*command.replace("OUT", str(tmp_path)).split(), "policy=test_hardware:careful", *task)
    assert_only_the_policy_moved_it()
    assert len({robot for _, robot, _ in calls("step")}) == 1 and not calls("copy")
