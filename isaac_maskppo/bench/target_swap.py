"""Does the policy mask follow the target's picture? `maskppo bench target_swap OUT.png CHECKPOINT ...`

In the first frame of 1,000 held-out layouts the picture is swapped for each other object's. The task is
PandaGraspNovel if that is the first checkpoint's, and else PandaGraspAny.
"""

from __future__ import annotations

from pathlib import Path

import torch
from matplotlib.figure import Figure

from isaac_maskppo.bench.subjects import grasping, network_policy
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.sim.scene import FIRST_OBJECT
from isaac_maskppo.tasks.grasp.targets import TargetCamera
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.utils.files import write_atomically
from isaac_maskppo.utils.intervals import Estimate, estimate

ENVS, ROUNDS, SEED = 50, 20, 42
OVERWRITE = "overwrite=true"


def portraits_of(task: PandaGrasp) -> torch.Tensor:
    """(objects, N, S, S, 3)."""
    drawer = TargetCamera(task.scene.lens)
    return torch.stack([drawer.plain(props) for props in zip(*task.objects.props_by_env)]).to(task.rl_device)


def masks_by_picture(policy: NetworkPolicy, task: PandaGrasp, camera: torch.Tensor) -> torch.Tensor:
    """(N, objects, h, w), in a first frame."""
    masks = []
    for portraits in portraits_of(task):
        policy.reset()
        mask = policy.act({"camera": camera, "target": portraits[: len(camera)]}).policy_mask
        assert mask is not None
        masks.append(mask.cpu())
    return torch.stack(masks, 1)


def peaks_on_new_target(policy: NetworkPolicy, task: PandaGrasp, rounds: int = ROUNDS) -> dict[str, Estimate]:
    """How often the peak is on or within one cell of an object that is visible and not the episode's target."""
    task.begin_evaluation(SEED, rounds * task.num_envs)
    hits: dict[str, list[float]] = {"before the swap": [], "after": [], "after, in a cell of it": []}
    layouts = []
    for _ in range(rounds):
        masks, own = masks_by_picture(policy, task, task.reset()["obs"]["camera"]), task.targets.cpu()
        for index in range(masks.shape[1]):
            pixels = (task.segmentation == FIRST_OBJECT + index).float().cpu()
            cover = policy.network.grid.pool(pixels)
            rows = ((own != index) & (cover.amax((1, 2)) > 0)).nonzero().flatten()
            before, after, cover = masks[rows, own[rows]], masks[rows, index], cover[rows]
            hits["before the swap"] += localisation(before, cover)["pointing"].tolist()
            hits["after"] += localisation(after, cover)["pointing"].tolist()
            hits["after, in a cell of it"] += localisation(after, cover)["strict_pointing"].tolist()
            layouts += task.layout_numbers[rows].tolist()
    return {name: estimate(values, layouts, binary=True) for name, values in hits.items()}


def picture(policies: dict[str, NetworkPolicy], task: PandaGrasp) -> Figure:
    """The first held-out layout."""
    task.begin_evaluation(SEED, 1)
    camera = task.reset()["obs"]["camera"][:1]
    figure = Figure((6, 2 + 2 * len(policies)), layout="constrained")
    axes = figure.subplots(1 + len(policies), task.scene.object_count, subplot_kw={"xticks": [], "yticks": []})
    rows = {"the picture given": list(portraits_of(task)[:, 0].cpu().numpy())}
    for name, policy in policies.items():
        view, masks = camera[0].cpu().numpy(), masks_by_picture(policy, task, camera)[0].numpy()
        rows[name] = [overlay(view, mask, (0, len(view)), policy.network.grid) for mask in masks]
    for panels, (name, images) in zip(axes, rows.items()):
        panels[0].set_ylabel(name)
        for panel, image in zip(panels, images):
            panel.imshow(image)
    return figure


def benchmark(out: str, *arguments: str) -> None:
    with output_file(out, Writer("bench", OVERWRITE in arguments, arguments)) as draft:
        _measure(draft, [argument for argument in arguments if argument != OVERWRITE])


def _measure(path: Path, checkpoints: list[str]) -> None:
    pooled = any(open_checkpoint(name).choices["task"] == "PandaGraspNovel" for name in checkpoints[:1])
    task = grasping(ENVS, "PandaGraspNovel" if pooled else "PandaGraspAny")
    policies = {open_checkpoint(name).choices["train"]: network_policy(name) for name in checkpoints}
    rows = []
    for name, policy in policies.items():
        found = peaks_on_new_target(policy, task)
        cells = {key: with_interval(one) for key, one in found.items()}
        rows.append({"agent": name, "swaps": found["after"]["count"], **cells})
    print(text_table(rows))
    write_atomically(path, lambda file: picture(policies, task).savefig(file, format="png", dpi=100))
