"""Meshes, URDFs and trained policies."""

from pathlib import Path

ASSET_ROOT = Path(__file__).resolve().parent
SHIPPED = (
    "pretrained",
    "pretrained-ppo",
    "pretrained-any",
    "pretrained-novel",
    "pretrained-robust",
    "pretrained-sealed",
)
