"""What maps cost, as ratios: `maskppo bench saliency_speed [checkpoint] [task]`."""

from __future__ import annotations

from functools import partial

from isaac_maskppo.bench.subjects import network_policy
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.explain.audit.survey import median_seconds, time_per_map
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.maps.saliency import SPOTS, greydanus
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.training.config.building import make
from isaac_maskppo.utils.machine import prepare_torch


def one_at_a_time(probe: Probe) -> None:
    """Only the forward passes of the usual implementation; it is not charged for making the pictures."""
    for _ in range(SPOTS**2 + 1):
        probe.respond()


def benchmark(checkpoint: str = "pretrained", task: str = "PandaGraspDumbbell") -> None:
    prepare_torch(0, deterministic=False)
    policy, made = network_policy(checkpoint), make(task, 1)
    inspection = Inspection(Subject(policy), made)
    obs = made.reset()["obs"]
    policy.act(obs)
    probes = inspection.probes(obs, policy.state)
    for _ in range(3):
        times = time_per_map([METHODS["mask"]], probes)
        times.update(
            median_seconds({"batched": partial(greydanus, probes[0]), "loop": partial(one_at_a_time, probes[0])})
        )
        print(
            f"mask over plain pass: {times['mask'] / times['plain']:.3f} ({1000 * times['plain']:.2f} ms plain); "
            f"Greydanus, loop over batched: {times['loop'] / times['batched']:.2f} ({times['batched']:.3f} s batched)"
        )
