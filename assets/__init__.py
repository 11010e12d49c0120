"""Meshes, URDFs and trained policies."""

from pathlib import Path

ASSET_ROOT = Path(__file__).resolve().parent
GRASPERS = (
    "pretrained",
    "pretrained-ppo",
    "pretrained-general",
    "pretrained-robust",
    "pretrained-sealed",
)
SHIPPED = (*GRASPERS, "pretrained-breakout")
GENERALIST_ON = {"pretrained-novel": "PandaGraspNovel", "pretrained-any": "PandaGraspAny"}  # its other names and tasks
