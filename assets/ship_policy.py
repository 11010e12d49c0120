"""`python -m isaac_maskppo.assets.ship_policy RUN [NAME]` ships a run's last checkpoint under that name."""

from __future__ import annotations

import dataclasses
import sys

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.training.loading import open_checkpoint


def ship(run: str, name: str = "pretrained") -> None:
    checkpoint = open_checkpoint(run).without_moments()
    checkpoint.state.pop("true_critic", None)  # for training only, and with its replay larger than the network
    dataclasses.replace(checkpoint.anonymous(), path=ASSET_ROOT / f"policies/{name}.pth").write()


if __name__ == "__main__":
    ship(*sys.argv[1:])
