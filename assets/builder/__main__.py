from __future__ import annotations

from pathlib import Path

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.assets.builder import objects, panda
from isaac_maskppo.sim.urdf import write_urdf


def build(folder: Path) -> None:
    write_urdf(folder, "panda", panda.links(), panda.joints())
    for link in (objects.tray(), objects.dumbbell(), objects.wrap(), objects.tennis_case()):
        write_urdf(folder, link.name, [link])


if __name__ == "__main__":
    build(ASSET_ROOT / "urdf")
