"""Trains a Panda to grasp a dumbbell, and then asks what it looks at and what will break it.

python examples/train_a_grasper.py
"""

import argparse
import subprocess
import sys

import isaac_maskppo


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/grasper", help="the run's folder")
    parser.add_argument("--steps", type=int, default=15_360, help="how long to train")
    parser.add_argument("--num-envs", type=int, default=64, help="environments side by side")
    parser.add_argument("--episodes", type=int, default=32, help="for each score and each test")
    options = parser.parse_args(arguments)

    # Training is a command, so this is the same as typing `maskppo train recipe=quick ...`.
    sizes = [f"max_steps={options.steps}", f"num_envs={options.num_envs}", f"episodes={options.episodes}"]
    train = ["train", "recipe=quick", f"run_dir={options.out}", "resume=true", *sizes]
    subprocess.run([sys.executable, "-m", "isaac_maskppo", *train], check=True)

    task = isaac_maskppo.make("PandaGraspDumbbell", num_envs=min(16, options.episodes))
    inspector = isaac_maskppo.Inspector(options.out, task)
    return inspector.inspect(f"{options.out}/inspect", factors=["hue", "surface", "blur"], episodes=options.episodes)


if __name__ == "__main__":
    main()
