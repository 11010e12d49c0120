"""Packaging. Tool settings are in pyproject.toml, and the tested versions in constraints.txt."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

# These sit at the top of a checkout, as in IsaacGymEnvs, but install inside our package.
NESTED = ("assets", "cfg", "tasks")
EXTRAS = {  # isaac_maskppo/utils/importing.py names their modules
    "atari": ["ale-py>=0.9"],
    # Its rl-games wrapper imports the old gym.
    "isaaclab": ["isaaclab>=3.0,<3.1; python_version >= '3.12'", "rsl-rl-lib>=5.5; python_version >= '3.12'", "gym"],
    "lerobot": ["lerobot[dataset,training,diffusion,smolvla]>=0.6,<0.8; python_version >= '3.12'", "av", "pyarrow"],
    # Through the last four, trimesh cuts convex pieces, reads text that is not UTF-8, simplifies, and reads COLLADA.
    "meshes": ["joblib>=1.3", "vhacdx>=0.0.8", "charset-normalizer", "fast-simplification>=0.1.7", "pycollada>=0.6"],
    "mjwarp": ["mujoco-warp>=4.2,<5; python_version >= '3.11'"],
    "onnx": ["onnx>=1.16", "onnxruntime", "onnxscript>=0.5; python_version >= '3.10'"],
    "physx": ["sapien>=3.0.3,<4; python_version >= '3.10'"],
    "sb3": ["stable-baselines3>=2.3", "sb3-contrib>=2.3"],
    "sweeps": ["hydra-joblib-launcher>=1.2", "hydra-submitit-launcher>=1.2"],
}
APART = ("isaaclab", "lerobot")  # each holds torch back, and so wants an environment of its own

setup(
    name="isaac_maskppo",
    version=runpy.run_path("isaac_maskppo/contracts/version.py")["VERSION"],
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
        "isaac_maskppo.explain.forecast": ["*.csv"],
        "isaac_maskppo.reports": ["templates/*"],
    },
    entry_points={
        "console_scripts": ["maskppo = isaac_maskppo.cli.main:main"],
        "isaaclab.tasks": ["isaac_maskppo = isaac_maskppo"],  # importing it registers our tasks
    },
    install_requires=[
        "captum>=0.6",
        "filelock>=3.7",  # acquire(blocking=False)
        "gym-notices<0.1; python_version < '3.9'",  # rl-games imports gym there, and later ones nag on every command
        "gymnasium>=0.29.1",
        "hydra-core>=1.3,<1.4",  # its minor releases break the API
        "imageio-ffmpeg>=0.5",
        "jinja2>=3",
        "markupsafe",
        "matplotlib>=3.7",  # legends outside the axes
        "mujoco>=3.12,<5; python_version >= '3.11'",  # sim=mujoco needs 4.2, but Isaac Lab holds it at 3.12
        "numba>=0.58",
        "numpy>=1.22",
        "numpy<1.24; python_version < '3.9'",  # Isaac Gym uses np.float
        "packaging",
        "pillow>=10.1",  # a default font of any size
        "platformdirs>=2.2",
        "psutil",
        "pydantic>=2.6,<3",  # earlier ones cannot build InstanceOf[Method]
        "pyyaml",
        "rl-games>=1.6.5,<1.7",  # our agent extends its internals
        "scipy>=1.10",
        "tensorboardX",
        "torch>=2.4",
        "tqdm>=4.60",
        "trimesh>=4.4.9; python_version >= '3.9'",  # earlier ones may simplify through open3d
        "trimesh>=3.23.5",  # IsaacGymEnvs' own, on Python 3.8
        "wandb>=0.16",
    ],
    extras_require={
        **EXTRAS,
        "all": [one for name, extra in EXTRAS.items() if name not in APART for one in extra],
        "dev": [
            *(one for name, extra in EXTRAS.items() if name not in (*APART, "mjwarp") for one in extra),
            *("av", "pyarrow"),  # read LeRobot's datasets. .ci/lerobot and .ci/mjwarp have the rest of those extras
            *("build", "isaacgym-stubs>=1.1rc4", "minigrid>=3", "playwright", "pytest", "pytest-xdist"),
            *("import-linter", "mypy", "ruff", "types-psutil", "types-PyYAML", "types-tqdm"),
        ],
    },
)
