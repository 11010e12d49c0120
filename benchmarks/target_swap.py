"""Does the policy mask follow the target's picture? `python -m benchmarks.target_swap OUT.png CHECKPOINT ...`

In the first frame of 1,000 held-out layouts of PandaGraspAny, the picture is swapped for each other object's.
"""

from __future__ import annotations

import sys
from typing import Any

from matplotlib.figure import Figure

from isaac_maskppo import load_policy, make
from isaac_maskppo.config.building import open_checkpoint
from isaac_maskppo.explain.audit.subject import estimate
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.explain.overlay import overlay
from isaac_maskppo.explain.tables import text_table
from isaac_maskppo.sim.scene import FIRST_OBJECT

import torch  # isort: skip

ENVS, ROUNDS, SEED = 50, 20, 42


def masks_by_picture(policy: Any, task: Any, camera: torch.Tensor) -> torch.Tensor:
    """(N, objects, h, w), in a first frame."""
    masks = []
    for portrait in task.portraits:
        policy.reset()
        masks.append(policy.act({"camera": camera, "target": portrait.expand_as(camera)}).policy_mask.cpu())
    return torch.stack(masks, 1)


def peaks_on_new_target(policy: Any, task: Any, rounds: int = ROUNDS) -> dict[str, Any]:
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
            hits["after, in a cell of it"] += (cover.flatten(1).gather(1, after.flatten(1).argmax(1)[:, None]) > 0)[
                :, 0
            ].tolist()
            layouts += task.layout_numbers[rows].tolist()
    return {name: estimate(values, layouts, binary=True) for name, values in hits.items()}


def picture(policies: dict[str, Any], task: Any) -> Figure:
    """The first held-out layout."""
    task.begin_evaluation(SEED, 1)
    camera = task.reset()["obs"]["camera"][:1]
    figure = Figure((6, 2 + 2 * len(policies)), layout="constrained")
    axes = figure.subplots(1 + len(policies), len(task.portraits), subplot_kw={"xticks": [], "yticks": []})
    rows = {"the picture given": task.portraits.cpu().numpy()}
    for name, policy in policies.items():
        view, masks = camera[0].cpu().numpy(), masks_by_picture(policy, task, camera)[0].numpy()
        rows[name] = [overlay(view, mask, (0, len(view)), policy.network.grid.shift) for mask in masks]
    for panels, (name, images) in zip(axes, rows.items()):
        panels[0].set_ylabel(name)
        for panel, image in zip(panels, images):
            panel.imshow(image)
    return figure


def benchmark(out: str, *checkpoints: str) -> None:
    task = make("PandaGraspAny", ENVS)
    policies = {open_checkpoint(name).choices["train"]: load_policy(name) for name in checkpoints}
    rows = []
    for name, policy in policies.items():
        found = peaks_on_new_target(policy, task)
        cells = {key: "{:.3f} [{:.3f}, {:.3f}]".format(one["mean"], *one["ci95"]) for key, one in found.items()}
        rows.append({"agent": name, "swaps": found["after"]["count"], **cells})
    print(text_table(rows))
    picture(policies, task).savefig(out, dpi=100)


if __name__ == "__main__":
    benchmark(*sys.argv[1:])
