"""Checks a LeRobot policy from its recordings, with no robot and no simulator.

python examples/check_a_lerobot_policy.py CHECKPOINT DATASET --episodes 12-19
"""

import argparse

import isaac_maskppo


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="the folder of a LeRobot run, or its pretrained_model")
    parser.add_argument("dataset", help="the folder of a LeRobot dataset")
    parser.add_argument("--episodes", help="those that it was not trained on, such as 12-19")
    parser.add_argument("--factors", nargs="+", default=["lighting", "viewpoint", "hue", "noise"], help="the changes")
    parser.add_argument("--out", default="out/lerobot", help="the folder for the pages")
    options = parser.parse_args(arguments)

    inspector = isaac_maskppo.Inspector(f"lerobot:{options.checkpoint}", options.dataset)
    result = inspector.inspect(options.out, episode=options.episodes, factors=options.factors)

    print()
    print(result["forecast"]["verdict"])
    return result


if __name__ == "__main__":
    main()
