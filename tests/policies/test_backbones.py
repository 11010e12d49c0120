"""Maps of policies on real pretrained backbones, each behind its usual resize and crop. Run `make test-backbones`."""

import functools

import numpy as np
import pytest
import torch
from signals import Signal
from torch import nn

from isaac_maskppo import Inspector, UserError

transformers = pytest.importorskip("transformers", reason="make test-backbones installs it")
HEIGHT, WIDTH, RADIUS = 180, 320, 17
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shrinking = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shrinking) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, features):
        found = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(features)))))
        found += self.downsample(features)
        return self.relu(found)


def resnet():
    """timm's weights, without timm, which needs torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = nn.Sequential()
    network.conv1, network.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    network.relu, network.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for number, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        network.add_module(f"layer{number}", nn.Sequential(Block(before, width), Block(width, width)))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    network.load_state_dict({name: weight for name, weight in weights.items() if not name.startswith("fc.")})
    return network, 235, lambda output: output.mean((2, 3))


def dinov2(pooled):
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return network, 256, lambda output: output.last_hidden_state[:, 1:].mean(1) if pooled else output.pooler_output


BACKBONES = {"resnet18": resnet, "dinov2": functools.partial(dinov2, False), "dinov2 pooled": lambda: dinov2(True)}


class OnABackbone(nn.Module):
    def __init__(self, backbone, side, pool):
        super().__init__()
        self.backbone, self.side, self.pool = backbone.eval().requires_grad_(False), side, pool

    @torch.no_grad()
    def features(self, obs):
        width = round(self.side * WIDTH / HEIGHT)
        images = nn.functional.interpolate(obs.permute(0, 3, 1, 2) / 255, (self.side, width), mode="bicubic")
        top, left = (self.side - 224) // 2, (width - 224) // 2
        return self.pool(self.backbone((images[..., top : top + 224, left : left + 224] - MEAN) / DEVIATION))

    def fit(self, pictures, labels):
        """By ridge regression."""
        rows = self.features(torch.from_numpy(np.array(pictures)))
        centred, wanted = rows - rows.mean(0), torch.tensor(labels) - 0.5
        gram = centred @ centred.T
        weights = centred.T @ torch.linalg.solve(gram + 0.1 * gram.diag().mean() * torch.eye(len(rows)), wanted)
        self.head = nn.Linear(len(weights), 2)
        self.head.weight.data = torch.stack([-weights, weights])
        self.head.bias.data = -self.head.weight.data @ rows.mean(0)

    def forward(self, obs):
        return self.head(self.features(obs))


def scene(random, has_ball):
    """Grey boxes on a ground, and perhaps a red ball inside the crop. Another always lies outside it."""
    picture = np.full((HEIGHT, WIDTH, 3), random.integers(110, 150), np.uint8)
    for top, left, height, width, shade in random.integers([0, 0, 10, 10, 60], [170, 310, 50, 50, 200], (14, 5)):
        picture[top : top + height, left : left + width] = shade
    centre = random.integers([40, 110], [140, 210])
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    for row, column in [(90, 30), centre][: 1 + has_ball]:
        picture[np.hypot(rows - row, columns - column) < RADIUS] = 220, 30, 30
    return picture, centre


@pytest.mark.parametrize("name", BACKBONES)
def test_maps_lie_on_the_target_that_the_head_was_fitted_to(name):
    random = np.random.default_rng(0)
    policy, labels = OnABackbone(*BACKBONES[name]()), [0, 1] * 12
    policy.fit([scene(random, label)[0] for label in labels], labels)
    pictures, centres = map(np.array, zip(*(scene(random, True) for _ in range(6))))
    assert policy(torch.from_numpy(pictures)).argmax(1).all()
    inspector = Inspector(policy, Signal(lambda on: pictures[0]))
    maps = inspector.maps(pictures, ["gradcam", "gradient_x_activation"])
    if name != "dinov2 pooled":
        maps.update(inspector.maps(pictures[:1], ["occlusion"]))
    if name == "resnet18":
        maps.update(inspector.maps(pictures[:1], ["greydanus", "integrated_gradients"]))
    elif name == "dinov2":
        with pytest.raises(UserError, match="do not add up"):
            inspector.maps(pictures[:1], ["integrated_gradients"])
    misses = {}
    for method, by_camera in maps.items():
        heat = by_camera["image"]
        peaks = np.array([np.unravel_index(one.argmax(), one.shape) for one in heat])
        misses[method] = np.hypot(*(peaks - centres[: len(peaks)]).T)
        # The ball that the crop leaves out. Only the far tails of Greydanus' spots reach in from there.
        assert heat[:, :, :50].max() < (1e-2 if method == "greydanus" else 1e-6) * heat.max(), method
    assert all(one.max() <= RADIUS + 8 for one in misses.values()), misses
