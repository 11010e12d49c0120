"""Packaging. Tool settings are in pyproject.toml, and the tested versions in constraints.txt."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

# These sit at the top of a checkout, as in IsaacGymEnvs, but install inside our package.
NESTED = ("assets", "cfg", "tasks")
SAPIEN = "sapien>=3.0.3,<4"
SB3 = ["stable-baselines3>=2.3", "sb3-contrib>=2.3"]

setup(
    name="isaac_maskppo",
    version=runpy.run_path("isaac_maskppo/version.py")["VERSION"],
    description="Deep RL agents that show what they look at and what they expect",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.8",
    packages=[
        *find_packages(include=["isaac_maskppo*"]),
        *(f"isaac_maskppo.{name}" for name in find_packages(include=[f"{top}*" for top in NESTED])),
    ],
    package_dir={f"isaac_maskppo.{top}": top for top in NESTED},
    package_data={
        "isaac_maskppo.assets": ["urdf/*/*", "policies/*.pth"],
        "isaac_maskppo.cfg": ["*.yaml", "*/*.yaml", "*/*/*.yaml", "*/*/*/*.yaml"],
        "isaac_maskppo.explain": ["templates/*"],
    },
    entry_points={"console_scripts": ["maskppo = isaac_maskppo.cli.main:main"]},
    install_requires=[
        "ale-py>=0.10.1",
        "captum>=0.7",
        "charset-normalizer>=3",  # trimesh reads a mesh that is not UTF-8 with it
        "coacd>=1.0.5",
        "fast-simplification>=0.1.7",
        "filelock>=3.13",
        "gym-notices<0.1; python_version < '3.9'",  # rl-games imports gym there, and later ones nag on every command
        "gymnasium>=0.29.1",
        "hydra-core>=1.3,<1.4",
        "hydra-joblib-launcher>=1.2",
        "hydra-submitit-launcher>=1.2",
        "imageio-ffmpeg>=0.5",
        "jinja2>=3.1",
        "matplotlib>=3.7",
        "mujoco>=4.2,<5; python_version >= '3.11'",
        "numba>=0.58",
        "numpy>=1.22",
        "numpy<1.24; python_version < '3.9'",  # Isaac Gym uses np.float
        "onnx>=1.16",
        "onnxscript>=0.5; python_version >= '3.10'",
        "pillow>=10.1",
        "platformdirs>=3",
        "psutil>=5.9",
        "pycollada>=0.6",  # Franka's visual meshes. IsaacGymEnvs needs this version
        "pydantic>=2.6,<3",
        "pyyaml>=6",
        "rl-games==1.6.5",  # our agent extends its internals
        "scipy>=1.10",
        "tensorboardX>=2.5",
        "torch>=2.4,<3",
        "tqdm>=4.60",
        "trimesh>=4; python_version >= '3.9'",
        "trimesh>=3.23.5",  # IsaacGymEnvs' own, on Python 3.8
        "wandb>=0.19",
    ],
    extras_require={
        "mjwarp": ["mujoco-warp>=4.2,<5"],
        "onnx": ["onnxruntime"],
        "physx": [SAPIEN],
        "sb3": SB3,
        "dev": [
            *(SAPIEN, *SB3, "minigrid>=3"),
            *("build", "isaacgym-stubs==1.1rc4", "onnxruntime", "playwright", "pytest", "pytest-xdist"),
            *("import-linter", "mypy", "ruff", "types-psutil", "types-PyYAML", "types-tqdm"),
        ],
    },
)
