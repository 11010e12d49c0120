"""A toy policy in each form that the inspector opens."""

import functools

import numpy as np
import pytest
import torch
from toy_envs import InOwnLayout, PatchReader

sb3, contrib = pytest.importorskip("stable_baselines3"), pytest.importorskip("sb3_contrib")
PERTURBATIONS = ["greydanus", "occlusion"]
ALL = [*PERTURBATIONS, "gradcam", "gradient_x_activation", "integrated_gradients"]


class Extractor(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)
        self.reader = PatchReader(space.shape[1:])

    def forward(self, images):
        return self.reader(images)


def as_module(env, folder, tokens=False):
    return InOwnLayout(PatchReader(env.size, tokens), env.channels_first)


def as_function(env, folder):
    module = as_module(env, folder)

    def act(batch):
        assert isinstance(batch, np.ndarray) and batch.dtype == np.uint8
        return module(torch.from_numpy(batch)).numpy()

    return act


def as_onnx(env, folder, batch=None):
    """Always channels first and float, as most exports are."""
    path, example = folder / "my policy.onnx", torch.zeros(batch or 2, 3, *env.size)
    shapes = None if batch else ({0: torch.export.Dim("batch")},)
    module = InOwnLayout(PatchReader(env.size), True).eval()
    torch.onnx.export(module, (example,), path, dynamic_shapes=shapes, external_data=False, verbose=False)
    return path


def as_sb3(algorithm, env, folder):
    options = {"features_extractor_class": Extractor, "net_arch": []}
    recurrent = {"lstm_hidden_size": 2} if algorithm is contrib.RecurrentPPO else {}
    buffer = {"buffer_size": 1} if algorithm in (sb3.DQN, sb3.SAC) else {}
    name = "CnnLstmPolicy" if recurrent else "CnnPolicy"
    model = algorithm(name, env, policy_kwargs={**options, **recurrent}, seed=0, device="cpu", **buffer)
    for layer_name, layer in model.policy.named_modules():
        if isinstance(layer, Extractor):
            layer.reader.load_state_dict(PatchReader(env.size).state_dict())
        elif isinstance(layer, torch.nn.Linear) and layer.weight.shape == (2, 2) and "reader" not in layer_name:
            layer.weight.data, layer.bias.data = torch.eye(2), torch.zeros(2)
        elif isinstance(layer, torch.nn.LSTM):  # its candidate is its input, and its gates are half open
            for weight in layer.parameters():
                weight.data.zero_()
            layer.weight_ih_l0.data[4:6] = torch.eye(2)
    return model


def as_rl_games(env, folder, rnn=False):
    from rl_games.algos_torch.players import PpoPlayerDiscrete

    conv = {"filters": 1, "kernel_size": 4, "strides": 4, "padding": 0}
    plain = {"activation": "None", "initializer": {"name": "default"}}
    cnn = {"type": "conv2d", "convs": [conv], "permute_input": not env.channels_first, **plain}
    network = {"name": "actor_critic", "space": {"discrete": None}, "cnn": cnn, "mlp": {"units": [2], **plain}}
    network.update({"rnn": {"name": "gru", "units": 3, "layers": 1}} if rnn else {})
    info = {"observation_space": env.observation_space, "action_space": env.action_space}
    config = {"env_name": "none", "env_info": info, "device_name": "cpu", "normalize_input": rnn, "reward_shaper": {}}
    player = PpoPlayerDiscrete({"model": {"name": "discrete_a2c"}, "network": network, "config": config})
    if not rnn:
        theirs, reader = player.model.a2c_network, PatchReader(env.size)
        theirs.actor_cnn[0].load_state_dict(reader.embed.state_dict())
        theirs.actor_mlp[0].load_state_dict(reader.out.state_dict())
        theirs.logits.weight.data = torch.eye(2)
    return player


KINDS = {
    "module": (as_module, ALL),
    "transformer": (functools.partial(as_module, tokens=True), ALL),
    "function": (as_function, PERTURBATIONS),
    "onnx": (as_onnx, PERTURBATIONS),
    "rl-games": (as_rl_games, ALL),
    **{
        one.__name__: (functools.partial(as_sb3, one), ALL) for one in (sb3.PPO, sb3.DQN, sb3.SAC, contrib.RecurrentPPO)
    },
}
