"""Does the policy mask follow the target's picture? `maskppo bench target_swap OUT.png CHECKPOINT`

In the first frame of 1,000 held-out layouts the picture is swapped for each other object's. The task is
PandaGraspNovel if that is the checkpoint's, and else PandaGraspAny.
"""

from __future__ import annotations

import torch
from matplotlib.figure import Figure

from isaac_maskppo.bench.subjects import grasping, network_policy
from isaac_maskppo.contracts.errors import UserError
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
    hits: dict[str, list[float]] = {"before the swap": [], "after": []}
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
            layouts += task.layout_numbers[rows].tolist()
    return {name: estimate(values, layouts, binary=True) for name, values in hits.items()}


def picture(policy: NetworkPolicy, task: PandaGrasp) -> Figure:
    """The first held-out layout."""
    task.begin_evaluation(SEED, 1)
    camera = task.reset()["obs"]["camera"][:1]
    view, masks = camera[0].cpu().numpy(), masks_by_picture(policy, task, camera)[0].numpy()
    figure = Figure((6, 4), layout="constrained")
    given, masked = figure.subplots(2, len(masks), subplot_kw={"xticks": [], "yticks": []})
    for above, below, portrait, mask in zip(given, masked, portraits_of(task)[:, 0].cpu().numpy(), masks):
        above.imshow(portrait)
        below.imshow(overlay(view, mask, (0, len(view)), policy.network.grid))
    given[0].set_ylabel("the picture given")
    masked[0].set_ylabel("the policy mask")
    return figure


def benchmark(out: str, checkpoint: str, flag: str = "") -> None:
    if flag not in ("", OVERWRITE):
        raise UserError(f"target_swap takes one checkpoint, and then only {OVERWRITE}. Leave out {flag}.")
    with output_file(out, Writer("bench", flag == OVERWRITE, checkpoint)) as draft:
        is_pooled = open_checkpoint(checkpoint).choices["task"] == "PandaGraspNovel"
        policy, task = network_policy(checkpoint), grasping(ENVS, "PandaGraspNovel" if is_pooled else "PandaGraspAny")
        found = peaks_on_new_target(policy, task)
        print(text_table([{"swaps": found["after"]["count"], **{key: with_interval(found[key]) for key in found}}]))
        write_atomically(draft, lambda file: picture(policy, task).savefig(file, format="png", dpi=100))
