"""That training, once started, never reads a value back from its device. On a GPU each such read would stall it."""

import contextlib
import functools

import pytest
import torch
from helpers import SMALL_PICTURES
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from toy import toy_agent

from isaac_maskppo.cli.common import load_config
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.sim.host import FaultFlags, HostCopy
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ppo.learner import PpoLearner
from isaac_maskppo.training.ppo.update import Update

READS = {"_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "unique_dim", "_unique2", "bincount"}
CHECKED_ON_THE_HOST = {"normal", "multinomial", "_linalg_check_errors"}  # their CUDA kernels read their inputs back


class HostWait(Exception):
    pass


class Watch:
    on = False

    @classmethod
    def unwatched(cls, function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            before, cls.on = cls.on, False
            try:
                return function(*args, **kwargs)
            finally:
                cls.on = before

        return call


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        by_mask = name.startswith("index") and isinstance(args[1], list) and any(is_mask(one) for one in args[1])
        if Watch.on and (name in READS | CHECKED_ON_THE_HOST or by_mask):
            raise HostWait(name)
        return operator(*args, **(kwargs or {}))


class Methods(TorchFunctionMode):
    """On a CPU these reach no operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if Watch.on and getattr(function, "__name__", "") in ("tolist", "numpy", "cpu", "__array__"):
            raise HostWait(function.__name__)
        return function(*args, **(kwargs or {}))


def is_mask(index):
    return index is not None and index.dtype in (torch.bool, torch.uint8)


@contextlib.contextmanager
def no_waits():
    with Methods(), Operators():
        Watch.on = True
        try:
            yield
        finally:
            Watch.on = False


@pytest.mark.parametrize(
    "wait",
    [
        bool,
        float,
        torch.Tensor.tolist,
        torch.Tensor.nonzero,
        torch.Tensor.cpu,
        lambda x: x[x > 0],
        lambda x: x.equal(x),
    ],
)
def test_the_watch_catches_each_kind_of_wait(wait):
    with pytest.raises(HostWait), no_waits():
        wait(torch.ones(1))


def started(monkeypatch, *arguments):
    """With one epoch behind it, and taking the paths that it would on a GPU."""
    monkeypatch.setattr("isaac_maskppo.models.network.reads_are_free", lambda device: False)
    sizes = "num_envs=2", "train.minibatches=2", "mask_loss.start_step=0", "rl_device=cpu", "sim_device=cpu"
    learner = PpoLearner(TrainingSettings.picked(load_config([*sizes, SMALL_PICTURES, *arguments]).config.values), None)
    agent, task = learner.agent, learner.agent.vec_env.env
    if "recipe=long" in arguments:
        task.hurry(retry_failures=True)
    agent.begin()
    agent.masked.set_step(0)
    agent.queue_epoch()
    return agent, task


@pytest.mark.parametrize("arguments", [["task=PandaGraspAny"], ["recipe=long"], ["recipe=quick"]])
@pytest.mark.parametrize("backend", ["isaacgym", "mjwarp"])
def test_an_epoch_never_waits(request, monkeypatch, backend, arguments):
    if backend == "isaacgym":  # our back end is watched, and the double behind it is not
        gym = request.getfixturevalue("gymapi").Gym
        for name in (name for name in vars(gym) if name[0] != "_"):
            monkeypatch.setattr(gym, name, Watch.unwatched(vars(gym)[name]))
    elif not is_installed(backend):
        pytest.skip("the mjwarp extra is not installed")
    agent, _ = started(monkeypatch, f"sim={backend}", *arguments)
    before = agent.masked.agent.policy.linear.weight.clone()
    with no_waits():
        agent.queue_epoch()
    assert not agent.masked.agent.policy.linear.weight.equal(before)


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_the_loss_compiles_as_one_graph_that_serves_every_step(gymapi, monkeypatch, recipe):
    """.ci/python38 runs this too, since torch 2.4 can trace less."""
    agent, _ = started(monkeypatch, "sim=isaacgym", f"recipe={recipe}", "precision=fp32")
    graphs, compile_ = [], torch.compile

    def keep(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda function, mode, **options: compile_(function, backend=keep, **options))
    torch.compiler.reset()
    agent.update = Update(agent, compiled=True)
    for step in (24, 48):
        agent.masked.set_step(step)
        agent.queue_epoch()
    assert len(graphs) == 1 and agent.masked.statistics[-1]["losses/mask_attention"] >= 0


def test_an_update_that_does_not_compile_warns_once_and_trains(tmp_path, monkeypatch, capsys):
    def without_triton(batch):
        raise RuntimeError("Cannot find a working triton installation\nand much more")

    monkeypatch.setattr(torch, "compile", lambda function, **options: without_triton)
    assert toy_agent(tmp_path, compile=True).train()[1] == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "working triton" in line and "compile=false" in line


def test_a_host_copy_notices_another_writer_and_a_flag_is_seen_once():
    mirror, tensor = HostCopy(), torch.zeros(2, dtype=torch.long)
    mirror.write(tensor, mirror.read(tensor) + 1)
    tensor[0] = 5
    assert mirror.read(tensor).tolist() == [5, 1]
    flags = FaultFlags(2, torch.device("cpu"))
    assert [flags.note(torch.tensor(found)) for found in ([False, True], [False, False])] == [[1], []]
