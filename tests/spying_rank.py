"""`train.py`, but every rank also saves what it had after its latest epoch, into the folder given first."""

import os
import sys
from pathlib import Path

from isaac_maskppo.cli.main import main
from isaac_maskppo.training.ppo.learner import PpoLearner

import torch  # isort: skip

folder, rank, after_epoch = Path(sys.argv[1]), os.environ["RANK"], PpoLearner.after_epoch
(folder / f"pid{rank}").write_text(str(os.getpid()))


def spy(self, agent, metrics):
    seen = {"model": agent.model.state_dict(), "metrics": metrics, "frame": agent.frame, "obs": agent.obs["obs"]}
    torch.save({**seen, "noise": torch.get_rng_state()}, folder / f"rank{rank}.pth")
    after_epoch(self, agent, metrics)


PpoLearner.after_epoch = spy
sys.exit(main(["train", *sys.argv[2:]]))
