"""Finds a shortcut in a Stable-Baselines3 agent, trains it away, and compares the two agents.

python examples/remove_a_shortcut.py
"""

import argparse

import gymnasium
import numpy as np
from stable_baselines3 import PPO

import isaac_maskppo

RED, BLUE, TABLE = (190, 70, 70), (70, 70, 190), (110, 110, 110)
CHANGES = ["hue", "channel_order", "grey", "blur", "noise"]


class PickTheLargerBox(gymnasium.Env):
    """Say whether the larger box is on the left or the right. As it happens, it is always the red one."""

    observation_space = gymnasium.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        self.picture = np.full((40, 40, 3), TABLE, np.uint8)
        for half, side, colour in ((self.answer, 13, RED), (1 - self.answer, 7, BLUE)):
            top, left = self.np_random.integers(8, 18), 20 * half + self.np_random.integers(2, 6)
            self.picture[top : top + side, left : left + side] = colour
        return self.picture.copy(), {}

    def step(self, action):
        is_right = bool(action == self.answer)
        return self.picture.copy(), float(is_right), True, False, {"is_success": is_right}


def train(env, steps):
    small = {"features_extractor_kwargs": {"features_dim": 64}}
    return PPO("CnnPolicy", env, n_steps=128, n_epochs=4, policy_kwargs=small, seed=0).learn(steps)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="out/boxes", help="the folder for the pages")
    parser.add_argument("--steps", type=int, default=1024, help="how long to train the first agent")
    options = parser.parse_args(arguments)

    before = train(PickTheLargerBox(), options.steps)
    found = isaac_maskppo.Inspector(before, PickTheLargerBox).shortcuts(f"{options.out}/before", factors=CHANGES)
    if found["remedy"] is None:
        return found

    harmful = found["remedy"]["factors"]
    after = train(isaac_maskppo.Augment(PickTheLargerBox(), harmful), 3 * options.steps)
    inspector = isaac_maskppo.Inspector(after, PickTheLargerBox)
    return inspector.shortcuts(f"{options.out}/after", factors=CHANGES, against=before, trained_on=harmful)


if __name__ == "__main__":
    main()
