"""The target's picture: varied in training, a photograph in use, and what the network makes of it."""

import numpy as np
import pytest
import torch
from PIL import Image

import isaac_maskppo
from isaac_maskppo.bench.learning import outputs_one_cell_at_a_time
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.models.encoder import edges_of
from isaac_maskppo.models.matching import ColourMatching
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings, distinct_rows
from isaac_maskppo.training.ppo.lessons import PointingHead, cell_shares


def make(*overrides, num_envs=2):
    return isaac_maskppo.make(num_envs=num_envs, rl_device="cpu", overrides=overrides)


def test_it_varies_only_when_asked_and_leaves_the_camera_alone():
    task = make(num_envs=8)
    plain = task.reset()["obs"]
    task.use_layouts(0)
    with task.varying("target_picture", 1):
        varied = task.reset()["obs"]
    assert len(varied["target"].unique(dim=0)) == 8 and varied["camera"].equal(plain["camera"])
    assert task.reset()["obs"]["target"].equal(plain["target"])


def test_a_photograph_is_turned_upright_and_cut_square(tmp_path):
    lying = np.zeros((200, 300, 3), np.uint8)
    lying[:, :150, 0], lying[:, 150:, 2] = 255, 255
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone that is held upright saves it: the left edge is the top
    Image.fromarray(lying).save(tmp_path / "My Photo.JPG", exif=exif)
    shown = make(f"task.target_picture={tmp_path}/My Photo.JPG").reset()["obs"]["target"]
    assert shown.shape == (2, 128, 128, 3) and shown[:, :60, :, 0].min() > 240 and shown[:, 68:, :, 2].min() > 240


def test_a_photograph_must_be_one_and_of_a_known_target(tmp_path, refused):
    (tmp_path / "a.jpg").write_text("not a picture")
    assert "Give a whole JPEG or PNG" in refused("eval", "policy=still", "task.target_picture=a.jpg")
    assert "task.target=NAME" in refused("eval", "policy=still", "task=PandaGraspAny", "task.target_picture=a.jpg")


def test_matching_finds_a_colour_whatever_the_pictures_background():
    colours = torch.tensor([(0.8, 0.1, 0.1), (0.1, 0.6, 0.2), (0.9, 0.8, 0.1)])
    camera = torch.full((3, 3, 128, 128), 0.5)
    target = colours.roll(1, 0)[..., None, None].repeat(1, 1, 128, 128)  # another object's colour lies behind it
    target[:, :, 50:78, 50:78] = 0.7 * colours[..., None, None]
    for index, colour in enumerate(colours):
        camera[:, :, 32:48, 16 + 32 * index :][..., :16] = colour[:, None, None]
    matching, features = ColourMatching(1), torch.zeros(3, 1, 16, 16)
    with torch.no_grad():
        matching.modulation.weight.zero_()[1, 0] = 1
        scores = matching(camera, features, matching.describe(target, features))
    assert (scores.amax((1, 2)).argmax(1) // 4).tolist() == [0, 1, 2]


@pytest.fixture
def network_and_obs():
    obs = {key: torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8) for key in ("camera", "target")}
    settings = NetworkSettings(size="fast", matching=True, pooling=True)
    network = GraspNetwork(settings, dict.fromkeys(obs, (32, 32, 3)), 3)
    network.calibrate(obs)
    return network, obs


def test_the_mask_loss_sees_what_pooling_does(network_and_obs):
    network, obs = network_and_obs
    maps, context, *_ = network.perceive(obs)
    result = network.value(maps, context)
    looped = outputs_one_cell_at_a_time(network.value, maps, context)
    torch.testing.assert_close(network.value.outputs_without_each_cell(result, result.mask), looped)


def test_the_pointing_lesson_reaches_the_encoder_and_no_mask(network_and_obs):
    network, obs = network_and_obs
    pixels = torch.zeros(4, 32, 32, dtype=torch.bool)
    pixels[:, 8:16, 16:24] = True
    shares = cell_shares(pixels, Grid((4, 4), 8, 3.5, (32, 32)))
    assert shares[0].nonzero().tolist() == [[1, 2]]
    pointing = PointingHead(16)
    torch.nn.init.normal_(pointing.cells.weight)
    pointing(network.perceive(obs)[0], shares).backward()
    assert network.camera_extractor[0].conv.weight.grad.any()
    assert all(weight.grad is None for branch in (network.policy, network.value) for weight in branch.parameters())


def test_many_episodes_targets_are_each_encoded_once():
    batch = torch.arange(20).repeat_interleave(3)[:, None].expand(-1, 8)
    rows, which = distinct_rows(batch)
    assert len(rows) == 20 and rows[which].equal(batch)


def test_edges_show_a_shape_and_not_its_colour():
    def square(colour):
        picture = torch.zeros(1, 3, 8, 8)
        picture[0, colour, 2:5, 3:6] = 0.9
        return edges_of(picture)[0]

    across, down = square(0)
    assert square(0).equal(square(2))
    assert across.nonzero().tolist() == [[row, column] for row in (2, 3, 4) for column in (2, 5)]
    assert down.nonzero().tolist() == [[row, column] for row in (1, 4) for column in (3, 4, 5)]
