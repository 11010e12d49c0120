"""Policies that sample, keep a state or answer in their own way are repaired, or refused with the cause."""

import collections
import os
import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from signals import SIDE, THRUST, Detector, Signal, bright, checked, lies_on, one_row, sees_light, two_logits, unit
from torch import nn
from torch.distributions import Categorical, Normal

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts import checks
from isaac_maskppo.utils.player import Player

sb3, contrib = pytest.importorskip("stable_baselines3"), pytest.importorskip("sb3_contrib")
ON = bright(True)[None]


def played(policy, env, episodes=16, **keys):
    return Inspector(policy, env).shortcuts(episodes=episodes, factors=["contrast"], **keys)


def finds_the_spot(policy, env, methods=("occlusion",)):
    maps = Inspector(policy, env).maps(one_row(env.draw(True)), methods)
    return all(lies_on(next(iter(by_camera.values()))[0]) for by_camera in maps.values())


def with_noise(draw):
    return lambda obs: sees_light(obs)[:, 1:] + draw(len(obs))


def own_generator():
    generator = np.random.default_rng()
    return with_noise(lambda count: generator.normal(size=(count, 1)))


SAMPLERS = {
    "torch": lambda: Detector(finish=lambda level: Normal(level[:, None], 1).sample()),
    "dropout": lambda: Detector(finish=lambda level: nn.functional.dropout(level[:, None].expand(-1, 9)).mean(1, True)),
    "python": lambda: with_noise(lambda count: np.array([[random.random()] for _ in range(count)])),
    "its own generator": own_generator,
}


@pytest.mark.parametrize("kind", SAMPLERS)
def test_each_variant_of_a_frame_gets_the_same_random_numbers(kind):
    assert finds_the_spot(SAMPLERS[kind](), Signal(actions=THRUST))


def test_a_sampled_choice_is_mapped_by_its_chances_and_still_sampled_in_play():
    policy = Detector(finish=lambda level: Categorical(logits=two_logits(level / 2)).sample())
    result = played(policy, Signal, 200)
    assert finds_the_spot(policy, Signal()) and checked(result, checks.REPEATABLE)["outcome"] == "repaired"
    assert result["baseline"] == pytest.approx(0.76, abs=0.08) and played(policy, Signal, 200) == result


def test_noise_that_is_out_of_reach_gets_no_map_but_can_be_played():
    policy = with_noise(lambda count: np.frombuffer(os.urandom(count), np.uint8)[:, None] / 2000)
    with pytest.raises(UserError, match="answers the same input differently"):
        Inspector(policy, Signal(actions=THRUST)).maps(ON)
    result = played(policy, Signal(actions=THRUST))
    assert result["baseline"] == 1 and checked(result, checks.REPEATABLE)["outcome"] == "left out"


class Flash(Signal):
    """The signal shows only in the first frame."""

    def observe(self):
        return self.draw(self.on and self.time == 0)


class Planner:
    def __init__(self):
        self.plan = collections.deque()

    def __call__(self, obs):
        if not self.plan:
            self.plan.extend([sees_light(obs)[:, 1:]] * 3)
        return self.plan.popleft()


class Remembering(Detector):
    def reset(self):
        self.peak = None

    def forward(self, obs):
        level = self.level(unit(obs))[:, None]
        self.peak = level if self.peak is None else torch.maximum(level, self.peak)
        return self.peak


class HandedItsMemory(Detector):
    def forward(self, obs, hidden=None):
        level = self.level(unit(obs))[:, None]
        peak = level if hidden is None else torch.maximum(level, hidden)
        return peak, peak


def closure_with_memory():
    peak = -1.0

    def act(obs):
        nonlocal peak
        peak = np.maximum(peak, sees_light(obs)[:, 1:])
        return peak

    return act


@pytest.mark.parametrize("build", [Planner, Remembering, HandedItsMemory, closure_with_memory])
def test_each_episode_has_its_own_copy_of_a_hidden_state(build):
    env = Flash(actions=THRUST, steps=3)
    policy = build()
    before = dict(vars(policy))
    assert played(policy, env)["baseline"] == 1 and finds_the_spot(policy, env)
    assert vars(policy).keys() == before.keys() and all(vars(policy)[name] is one for name, one in before.items())
    assert not getattr(policy, "plan", None)


class Exported(nn.Module):
    """As trainers export a recurrent policy: its memory is a buffer, for one environment."""

    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.full((1, 1), 9.0))

    def forward(self, obs):
        self.peak[:] = torch.maximum(self.peak, obs[:, 28, 8, :1] / 255 - 0.5)
        return self.peak.clone()

    @torch.jit.export
    def reset(self):
        self.peak[:] = -1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_that_keeps_its_memory_in_a_buffer_is_reset_for_each_episode():
    policy = torch.jit.script(Exported())
    assert played(policy, Flash(actions=THRUST, steps=3))["baseline"] == 1 and policy.peak == 9


def test_a_module_with_a_hidden_state_has_gradient_maps_too():
    assert finds_the_spot(Remembering(), Signal(actions=THRUST), ["gradcam", "integrated_gradients"])


def test_a_buffer_that_a_module_updates_at_every_call_stays_as_it_was():
    class Counting(Detector):
        def forward(self, obs):
            self.seen += len(obs)
            return super().forward(obs)

    policy = Counting()
    policy.register_buffer("seen", torch.zeros(()))
    assert played(policy, Signal)["baseline"] == 1 and policy.seen == 0


def test_a_log_is_no_state_and_a_policy_that_scales_by_its_batch_gets_one_row_at_a_time():
    sizes = []

    def scaled_by_the_batch(obs):
        sizes.append(len(obs))
        return sees_light(obs - obs.mean() + 100.0)

    result = played(scaled_by_the_batch, Signal)
    assert "one at a time" in checked(result, checks.REPEATABLE)["detail"] and sizes.count(1) > 16


def test_the_callers_random_numbers_are_left_alone():
    def draws():
        return float(torch.rand(())), np.random.rand(), random.random()

    found, module = [], SAMPLERS["torch"]()
    for inspects in (False, True):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(1)
        if inspects:
            played(SAMPLERS["python"](), Signal(actions=THRUST))
            finds_the_spot(module, Signal(actions=THRUST))
        found.append(draws())
    assert found[0] == found[1]


def both(action):
    return action[0] if action[0] == action[1] else None


OUTPUTS = {
    "a chance": (lambda level: level.sigmoid()[:, None], None, None),
    "one logit": (lambda level: level, None, None),
    "masked logits": (
        lambda level: nn.functional.pad(two_logits(level), (0, 1), value=-torch.inf),
        spaces.Discrete(3),
        int,
    ),
    "chances of switches": (lambda level: level.sigmoid()[:, None].expand(-1, 2), spaces.MultiBinary(2), both),
    "a chunk": (lambda level: level[:, None, None] * torch.tensor([1.0, -1, -1])[:, None], THRUST, None),
    "a chunk of logits": (lambda level: torch.stack([two_logits(level), two_logits(-level)], 1), None, None),
    "a head for each choice": (lambda level: [two_logits(level)] * 2, spaces.MultiDiscrete([2, 2]), both),
    "half precision": (lambda level: level[:, None].bfloat16(), THRUST, None),
    "by name": (lambda level: {"value": level, "logits": two_logits(level)}, None, None),
    "a tuple of actions": (
        lambda level: (two_logits(level), {"arm": level[:, None]}),
        spaces.Tuple([spaces.Discrete(2), spaces.Dict(arm=THRUST)]),
        lambda action: both([action[0], action[1]["arm"][0] > 0]),
    ),
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_output_is_read_for_what_it_means(kind):
    finish, actions, answer = OUTPUTS[kind]
    env = Signal(actions=actions, answer=answer)
    assert played(Detector(finish=finish), env)["baseline"] == 1
    assert finds_the_spot(Detector(finish=finish), env, ["greydanus", "gradient_x_activation"])


@pytest.mark.parametrize(
    ("finish", "actions", "complaint"),
    [
        (lambda level: two_logits(level) * torch.nan, None, "NaN"),
        (lambda level: two_logits(level.where(level < 0, torch.nan)), None, "NaN"),  # only with the signal on
        (lambda level: two_logits(level) - torch.inf, None, "forbid every action"),
        (lambda level: level.sigmoid(), spaces.Discrete(3), "a logit for each"),
        (lambda level: level[:, None].expand(-1, 4), THRUST, "steps first"),
    ],
)
def test_an_output_without_a_meaning_is_refused(finish, actions, complaint):
    with pytest.raises(UserError, match=complaint):
        played(Detector(finish=finish), Signal(actions=actions))


def test_a_policy_that_cannot_bear_a_blank_picture_is_still_judged():
    def standardised(obs):
        with np.errstate(invalid="ignore"):
            return sees_light(obs) * (obs.mean((1, 2, 3)) / obs.mean((1, 2, 3)))[:, None]

    result = played(standardised, Signal)
    assert result["inputs"]["image"]["blank"] is None and not result["unused_inputs"]


class CleanAgent(nn.Module):
    """In the shape of CleanRL's, with logits so flat that a sample would often be wrong."""

    def __init__(self, continuous):
        super().__init__()
        self.network, self.continuous = Detector(), continuous

    def get_action_and_value(self, x, action=None):
        level = self.network.level(x.permute(0, 3, 1, 2) / 255.0)
        chances = Normal(level[:, None], 5) if self.continuous else Categorical(logits=two_logits(level) / 9)
        action = chances.sample() if action is None else action
        return action, chances.log_prob(action), chances.entropy(), level[:, None]


@pytest.mark.parametrize("continuous", [False, True])
def test_a_cleanrl_agent_plays_its_most_likely_action(continuous):
    env = Signal(actions=THRUST if continuous else None)
    result = played(CleanAgent(continuous), env)
    assert result["baseline"] == 1 and checked(result, checks.REPEATABLE)["outcome"] == "holds"
    maps = Inspector(CleanAgent(continuous), env).maps(ON, branch="value")
    assert len(maps) == 5 and all(lies_on(one["image"][0]) for one in maps.values())


class Locked(Signal):
    def action_masks(self):
        return np.array([not self.on, self.on, False])


@pytest.mark.parametrize("algorithm", [contrib.TQC, contrib.QRDQN, contrib.MaskablePPO])
def test_sb3_contribs_saved_models_play_as_it_plays_them(algorithm, tmp_path):
    env = Locked(actions=THRUST if algorithm is contrib.TQC else spaces.Discrete(3), answer=lambda action: action)
    sizes = {"n_steps": 64} if algorithm is contrib.MaskablePPO else {"buffer_size": 1}
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    model = algorithm("CnnPolicy", env, policy_kwargs=small, device="cpu", seed=0, **sizes)
    model.save(tmp_path / "model.zip")
    inspector = Inspector(f"sb3:{tmp_path}/model.zip", env)
    batch = np.random.default_rng(0).integers(256, size=(8, SIDE, SIDE, 3), dtype=np.uint8)
    ours = Player(inspector._opened.agent).act(torch.from_numpy(batch))
    np.testing.assert_allclose(ours.action, model.predict(batch, deterministic=True)[0], atol=1e-4)
    assert ours.value.shape == (8,) and inspector.maps(batch[:1], ["gradient_x_activation"], "value")
    if algorithm is contrib.MaskablePPO:  # only the right answer is allowed, even when pictures come late
        for given in (env, sb3.common.vec_env.DummyVecEnv([lambda: env])):
            assert Inspector(model, given).shortcuts(episodes=8, factors=["delay"])["factors"]["delay"]["score"] == 1
        with pytest.raises(UserError, match="ActionMasker"):
            Inspector(model, Signal(actions=spaces.Discrete(3)))


def onnx_file(path, signature, body, constants=""):
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 8, opset_import: ["": 13]>'
    constants = f"<int64[2] column = {{-1, 1}}, float[1] middle = {{128}}{constants}>"
    brightest = "flat = Flatten(image)\n top = ReduceMax<axes = [1]>(flat)\n level = Sub(top, middle)"
    onnx.save(onnx.parser.parse_model(f"{header} policy {signature} {constants} {{ {brightest}\n {body} }}"), path)
    return path


@pytest.mark.parametrize(
    ("before", "after", "batch", "shape"),
    [("h0", "hn", "N", "1, N, 1"), ("state", "out_2", "N", "N, 1"), ("h_in", "h_out", "1", "1, 1, 1")],
)
def test_an_onnx_files_memory_is_found_under_any_name_and_layout(before, after, batch, shape, tmp_path):
    inputs = f"(float[{batch}, {SIDE}, {SIDE}, 3] image, float[{shape}] {before})"
    body = f"sum = Relu(level)\n {after} = Add({before}, sum)\n less = Sub({after}, one)\n push = Reshape(less, column)"
    signature = f"{inputs} => (float[{batch}, 1] push, float[{shape}] {after})"
    path = onnx_file(tmp_path / "policy.onnx", signature, body, ", float[1] one = {1}")
    assert played(path, Flash(actions=THRUST, steps=3))["baseline"] == 1


def test_an_onnx_file_that_samples_gets_the_same_numbers_for_each_variant(tmp_path):
    signature = f"(float[N, {SIDE}, {SIDE}, 3] image) => (float[N, 1] push)"
    body = "mean = ReduceMean<axes = [1]>(flat)\n noise = RandomNormalLike<scale = 9.0>(mean)\n push = Add(mean, noise)"
    path = onnx_file(tmp_path / "policy.onnx", signature, body)
    assert finds_the_spot(path, Signal(actions=THRUST))


@pytest.mark.parametrize(
    ("kind", "operator"), [("string[N]", "Cast<to = 8>"), ("seq(float[N])", "SequenceConstruct")], ids=["text", "list"]
)
def test_an_onnx_file_that_gives_no_numbers_is_refused(kind, operator, tmp_path):
    signature = f"(float[N, {SIDE}, {SIDE}, 3] image) => ({kind} answer)"
    path = onnx_file(tmp_path / "policy.onnx", signature, f"row = Squeeze(level)\n answer = {operator}(row)")
    with pytest.raises(UserError, match="only tensors of numbers"):
        Inspector(path, Signal)


def test_a_memory_whose_parts_are_on_two_devices_is_cleared():
    """A hidden state's bytes stay on the CPU, beside an LSTM's state on a GPU."""
    player = Player(None)
    player.state = torch.ones(2, 3), torch.ones(2, 3, device="meta")
    player.reset(torch.tensor([1, 0]))
    assert player.state[0][:, 0].tolist() == [0, 1] and player.state[1].is_meta


def test_dict_actions_reach_a_vector_environment():
    finish, actions, answer = OUTPUTS["a tuple of actions"]
    envs = gymnasium.vector.SyncVectorEnv([lambda: Signal(actions=actions, answer=answer)] * 3)
    assert played(Detector(finish=finish), envs)["baseline"] == 1
