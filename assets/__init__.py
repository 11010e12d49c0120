"""Meshes, URDFs and trained policies."""

from pathlib import Path

ASSET_ROOT = Path(__file__).resolve().parent
GRASPERS = (
    "pretrained",
    "pretrained-ppo",
    "pretrained-any",
    "pretrained-general",
    "pretrained-robust",
    "pretrained-sealed",
)
SHIPPED = (*GRASPERS, "pretrained-breakout")
NOVEL = "pretrained-novel"  # the generalist, on procedural objects alone
