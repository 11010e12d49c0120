"""A sealed policy's action comes from the pixels in `shown`, and from no others."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TINY, maskppo, read_json

import isaac_maskppo
from isaac_maskppo.models.network import NetworkSettings
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.models.seal import best_cells
from isaac_maskppo.models.sealed import build_network
from isaac_maskppo.training.loading import open_checkpoint

SQUARE = {"camera": (64, 64, 3), "target": (32, 32, 3)}
KINDS = {
    "fast": ({"size": "fast"}, SQUARE),
    "paper": ({"size": "lite"}, SQUARE),
    "attending": ({"size": "fast", "surround_layers": 2, "modulation": True}, SQUARE),
    "matching": ({"size": "fast", "matching": True}, {**SQUARE, "camera": (47, 71, 3)}),
    "edges": ({"size": "fast", "edges": True}, SQUARE),
    "enlarged": ({"size": "fast", "least_side": 56}, {"camera": (19, 23, 3)}),
    "shrunk": ({"size": "fast", "most_side": 56, "edges": True}, {"camera": (131, 160, 3)}),
    "two cameras": ({"size": "fast", "other_cameras": ["wrist"]}, {"camera": (64, 48, 3), "wrist": (24, 40, 3)}),
}


def noise(shapes, count):
    return {key: torch.randint(256, (count, *shape), dtype=torch.uint8) for key, shape in shapes.items()}


def scenes(shapes, count):
    """Grey, with a few coloured blocks. So most cells tie, as they do on a plain tray."""
    obs = {key: torch.full((count, *shape), 110, dtype=torch.uint8) for key, shape in shapes.items()}
    for pictures in obs.values():
        for picture in pictures:
            for _ in range(int(torch.randint(1, 4, ()))):
                top, left = (int(torch.randint(side, ())) for side in picture.shape[:2])
                picture[top : top + 9, left : left + 9] = torch.randint(256, (3,))
    return obs


def policy_of(kind, windows=6):
    settings, shapes = KINDS[kind]
    network = build_network(NetworkSettings(**settings, windows=windows), shapes, 3)
    network.calibrate(scenes(shapes, 32))
    network.policy.output_layer.weight.data *= 30
    return NetworkPolicy(network), shapes


def changed_outside(obs, shown):
    """Each picture has its own share of pixels changed, by its own amount, from a few slightly to all by a lot."""
    changed = dict(obs)
    for key, inside in shown.items():
        share, size = 10 ** (-2 * torch.rand(2, len(inside), 1, 1, 1))
        hit = (torch.rand(*inside.shape, 1) < share) & ~inside[..., None]
        step = (60 * size * torch.randn(obs[key].shape)).round()
        changed[key] = (obs[key] + hit * step).clamp(0, 255).byte()
    return changed


def leaks(policy, shapes, shown_by):
    """Of the pictures that changed and kept their `shown`: how many there are, and how many moved an output."""
    kept = moved = 0
    state = None
    for _ in range(4):
        obs = scenes(shapes, 48)
        before = policy.respond(obs, state)
        shown = shown_by(before)
        other = changed_outside(obs, shown)
        after = policy.respond(other, state)
        stayed = torch.stack([(shown[key] == shown_by(after)[key]).flatten(1).all(1) for key in shown]).all(0)
        stayed &= (other["camera"] != obs["camera"]).flatten(1).any(1)
        outputs = [torch.cat([one.action, one.value[:, None], one.state[0].flatten(1)], 1) for one in (before, after)]
        kept += int(stayed.sum())
        moved += int((stayed & (outputs[0] != outputs[1]).any(1)).sum())
        state = before.state
    return kept, moved


@pytest.mark.parametrize("kind", KINDS)
def test_pixels_outside_shown_cannot_move_a_bit_of_the_action(kind):
    kept, moved = leaks(*policy_of(kind), lambda response: response.shown)
    assert kept >= 20 and moved == 0


def test_the_same_test_fails_for_a_soft_mask():
    policy, shapes = policy_of("fast", windows=None)

    def around_the_brightest(response):
        mask = response.masks["camera"].policy
        cells = torch.zeros_like(mask).flatten(1).scatter(1, best_cells(mask.flatten(1), 6), 1).view_as(mask)
        pixels = policy.grids["camera"].spread(cells, (64, 64))
        return {"camera": torch.nn.functional.max_pool2d(pixels, 9, 1, 4) > 0}

    kept, moved = leaks(policy, shapes, around_the_brightest)
    assert kept >= 20 and moved > kept / 2
    assert policy.act(scenes(shapes, 1)).shown is None


@pytest.mark.parametrize("kind", ["fast", "paper", "edges", "enlarged", "shrunk", "two cameras"])
def test_shown_is_just_the_pixels_that_the_action_has_a_gradient_in(kind):
    policy, shapes = policy_of(kind, windows=3)
    obs = {key: (part / 255).requires_grad_() for key, part in noise(shapes, 8).items()}
    response = policy.differentiate(obs, None)
    response.scores.sum().backward()
    for key, shown in response.shown.items():
        reached = obs[key].grad.abs().sum(3) > 0
        assert not (reached & ~shown).any()
        assert reached.sum() >= 0.9 * shown.sum()


def test_the_best_cells_come_in_order_and_the_earlier_wins_a_tie():
    scores = torch.tensor([[0.0, 2, 1, 1, 3, 1], [1, 1, 1, 1, 1, 1]])
    assert best_cells(scores, 3).tolist() == [[1, 2, 4], [0, 1, 2]]


def test_a_cell_that_is_shut_in_the_mask_is_not_read():
    policy, shapes = policy_of("attending")
    blind = policy.with_policy_mask(torch.zeros_like)
    first = scenes(shapes, 4)
    second = {**first, "camera": noise(shapes, 4)["camera"]}
    assert blind.respond(first, None).action.equal(blind.respond(second, None).action)


def test_act_gives_shown_for_a_batch_or_one_picture_and_unpacks_as_ever():
    policy = isaac_maskppo.load_policy("pretrained-sealed", "cpu")
    obs = isaac_maskppo.make(num_envs=2, rl_device="cpu").reset()["obs"]
    output = policy.act(obs)
    assert output.shown.dtype == torch.bool and output.shown.shape == (2, 128, 128)
    assert [tuple(part.shape) for part in output] == [(2, 3), (2,), (2, 16, 16), (2, 16, 16)]
    policy.reset()
    assert policy.act({key: part[1].numpy() for key, part in obs.items()}).shown.equal(output.shown[1])


def test_the_audit_measures_the_seal_and_finds_a_leak(tmp_path, monkeypatch):
    audit = "audit", "checkpoint=pretrained-sealed", "methods=[mask]", "checks=[seal]", "episodes=8", "frames=24"
    maskppo(*audit, f"out={tmp_path}")
    seal = read_json(tmp_path / "audit.json")["seal"]
    assert 0.05 < seal["share_shown"]["mean"] < 0.3 and seal["blanked"]["mean"] >= 0.6
    assert seal["unmoved"] > 0 and seal["leaks"] == 0 and seal["choice_moved"]["swapped"]["mean"] > 0.5
    assert "The seal" in (tmp_path / "audit.html").read_text()

    sound = NetworkPolicy.respond

    def leaky(policy, obs, state):
        response = sound(policy, obs, state)
        return response._replace(scores=response.scores + obs["camera"].float().std())

    monkeypatch.setattr(NetworkPolicy, "respond", leaky)
    maskppo(*audit, f"out={tmp_path}")
    assert any("The seal leaks" in text for text in read_json(tmp_path / "audit.json")["verdict"]["warnings"])
    maskppo("explain", "checkpoint=pretrained-sealed", "episodes=1", "methods=[mask]", "video=none", f"out={tmp_path}")
    assert "The seal leaks" in (tmp_path / "index.html").read_text()


def test_the_page_shows_the_picture_as_the_policy_got_it(tmp_path, open_page):
    maskppo("explain", "checkpoint=pretrained-sealed", "episodes=1", "methods=[mask,gradcam]", f"out={tmp_path}")
    arrays = np.load(tmp_path / "episode_0.npz")
    page = open_page(tmp_path / "index.html")
    page.wait_for_selector("body[data-shown='0:0']")
    drawn = page.evaluate(
        """() => {
          const small = new OffscreenCanvas(128, 128).getContext("2d");
          small.imageSmoothingEnabled = false;
          small.drawImage(document.getElementById("windows"), 0, 0, 128, 128);
          return [...small.getImageData(0, 0, 128, 128).data];
        }"""
    )
    captions, text = page.locator("#takes figcaption").all_inner_texts(), page.inner_text("body")
    assert f"its windows: {100 * arrays['shown'][0].mean():.0f}% of the picture" in captions
    assert "“target”, which it also reads" in captions
    assert page.locator("#takes img").evaluate("one => one.naturalWidth")
    assert "remembers earlier windows" in text and "The seal was tested here: none of" in text
    expected = arrays["view"][0] * arrays["shown"][0][..., None]
    assert np.abs(np.reshape(drawn, (128, 128, 4))[..., :3] - expected).max() <= 1


@pytest.mark.parametrize(
    ("task", "modulated"),
    [
        ("task=PandaGraspDumbbell", False),
        ("task.target=[dumbbell,wrap]", True),
        ("task=PandaGraspAny", True),
        ("task=PandaGraspNovel", True),
    ],
)
def test_it_trains_on_each_grasping_task_and_a_changing_target_steers_its_choice(task, modulated, tmp_path):
    maskppo("train", *TINY, task, "train=MaskPPO_Sealed", "max_iterations=2", f"run_dir={tmp_path}")
    policy = isaac_maskppo.load_policy(tmp_path, "cpu")
    assert policy.windows == 24 and (policy.network.target_modulation is not None) == modulated


def test_it_resumes_exactly_and_keeps_its_layers_on_another_task(tmp_path):
    common = (
        "train",
        *TINY,
        "train=MaskPPO_Sealed",
        "train.params.config.lr_schedule=null",
        "task.reward.dense_weight=0",
    )
    common += ("train.params.config.discount_ramp=null",)
    maskppo(*common, "max_iterations=2", f"run_dir={tmp_path}/whole")
    for iterations in (1, 2):
        maskppo(*common, f"max_iterations={iterations}", f"run_dir={tmp_path}/parts", "resume=true")
    whole, parts = (open_checkpoint(tmp_path / name).state["model"] for name in ("whole", "parts"))
    assert all(weight.equal(parts[name]) for name, weight in whole.items())
    maskppo("train", f"checkpoint={tmp_path}/whole", "task=PandaGraspAny", "max_steps=72", f"run_dir={tmp_path}/any")
    assert open_checkpoint(tmp_path / "any").state["model"].keys() == whole.keys()


def test_what_cannot_work_with_a_seal_is_refused(refused):
    sealed = "train", *TINY, "train=MaskPPO_Sealed"
    assert "sealed" in refused(*sealed, "mask_loss.weight=0.1")
    assert "masks=false" in refused(*sealed, "train.params.network.masks=false")
    assert "always pools" in refused(*sealed, "train.params.network.pooling=true")
    assert "soft masks" in refused("bench", "train=MaskPPO_Sealed")


@pytest.mark.system
def test_the_other_commands_take_it(tmp_path):
    sizes = "episodes=1", "num_envs=2", "intent.fit_episodes=2", "intent.check_episodes=0", "intent.branch_states=0"
    maskppo("intent", "checkpoint=pretrained-sealed", *sizes, f"out={tmp_path}")
    maskppo("shortcuts", "checkpoint=pretrained-sealed", "episodes=2", "factors=[grey]", f"out={tmp_path}")
    maskppo("compare", "pretrained-sealed", "pretrained-ppo", "episodes=2", f"out={tmp_path}")
    assert all(read_json(tmp_path / f"{name}.json")["provenance"] for name in ("intent", "shortcuts", "compare"))


@pytest.mark.system
def test_it_learns_a_gymnasium_task_and_its_onnx_file_says_what_was_shown(tmp_path):
    task = "task=Gym", "task.id=toy_envs:ToyPatch-v0", "rl_device=cpu"
    maskppo(
        "train",
        *task,
        "train=MaskPPO_Sealed",
        "train.params.network.windows=4",
        "max_steps=4096",
        f"run_dir={tmp_path}",
    )
    result = read_json(tmp_path / "eval.json")
    assert result["mean_score"] > 0.95 and result["mask_check"]["supported"] is True
    maskppo("export", f"checkpoint={tmp_path}", f"out={tmp_path}/a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    pictures = scenes({"image": (84, 84, 3)}, 3)["image"]
    feed = {one.name: np.zeros((3, *one.shape[1:]), np.float32) for one in session.get_inputs()}
    feed[session.get_inputs()[0].name] = pictures.numpy()
    value, shown = session.run(["value", "shown"], feed)
    output = isaac_maskppo.load_policy(tmp_path, "cpu").act(pictures)
    assert (shown == output.shown.numpy()).all() and value == pytest.approx(output.value.numpy(), abs=1e-4)
