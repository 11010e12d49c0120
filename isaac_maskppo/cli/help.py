"""What `--help` prints. It imports no command, so it needs neither torch nor Hydra."""

from __future__ import annotations

import shutil
import textwrap
from pathlib import Path

import yaml

from isaac_maskppo import cfg
from isaac_maskppo.utils.tree import leaves

COMMANDS = {  # its arguments, and what it does
    "train": ("[task=NAME] [train=NAME] [recipe=NAME]", "Trains or resumes. --multirun seed=1,2,3 sweeps"),
    "eval": ("checkpoint=FILE | policy=NAME [out=FILE.json]", "Scores a policy on held-out episodes"),
    "inspect": ("checkpoint=FILE | policy=NAME out=DIR", "Start here: what it looks at, and what will break it"),
    "explain": ("checkpoint=FILE | policy=NAME out=DIR", "Writes a page of episodes with their maps"),
    "audit": ("checkpoint=FILE | policy=NAME out=DIR", "Tests whether masks and other maps are true"),
    "shortcuts": ("checkpoint=FILE | policy=NAME out=DIR", "Ranks what will break a policy"),
    "forecast": ("checkpoint=FILE | policy=NAME recording=PATH out=DIR", "Says what will break it, from a recording"),
    "monitor": ("checkpoint=FILE | policy=NAME out=DIR", "Fits and tests a monitor, which warns of failures"),
    "record": ("checkpoint=FILE | policy=NAME out=FILE.npz|DIR", "Writes episodes as an .npz or a LeRobot dataset"),
    "compare": ("RUN ... [out=DIR]", "Tabulates runs' success and audit figures, over seeds"),
    "intent": ("checkpoint=FILE out=DIR", "Says what an agent expects, and why it takes no other action"),
    "quiz": ("checkpoint=FILE | answers=FOLDER out=DIR", "Builds a user study, or scores its answers"),
    "export": ("checkpoint=FILE out=FILE.onnx|FILE.pth", "Writes ONNX, or a checkpoint with its meshes inside"),
    "bench": ("[out=FILE.json]", "Times each stage beside a baseline. `bench list` has the others"),
    "isaacgymenvs": ("[its own overrides]", "Runs IsaacGymEnvs' launcher with our tasks and network"),
    "doctor": ("", "Checks the installation and each simulator"),
}
ANY_POLICY = ("eval", "inspect", "explain", "audit", "shortcuts", "forecast", "monitor", "record")
PLAYING = (*ANY_POLICY, "compare", "intent", "quiz")
MEANINGS = {  # by the commands that take them, in the order that they are shown
    ("train", *ANY_POLICY, "intent", "quiz", "export", "bench"): {
        "checkpoint": "A file, a run folder, or pretrained[-ppo|-sealed|-robust|-any|-general|-novel]",
    },
    ANY_POLICY: {
        "policy": "In place of a checkpoint: lerobot:DIR, sb3:FILE, rsl_rl:FILE, torch:FILE, FILE.onnx or "
        "MODULE:FUNCTION. To score "
        "or record a script: random, still, teacher or planner",
        "outputs": "What the policy returns, in order, as in [value,logits]: action, logits, spread, value, memory or "
        "other. null: told by their shapes",
        "actions": "choice, delta or absolute. actions.joints=[...] names the joints",
        "instruction": "The task in words, for a policy such as SmolVLA. null: the recording's or the environment's",
        "success": "Whether an environment's is_success is read at the last step or at any: last or any. null: last",
    },
    (*PLAYING, "export", "bench"): {
        "out": "Where to write",
    },
    ("bench", "export", "train", *PLAYING): {"overwrite": "Replace files that the command did not write"},
    ("train", *PLAYING): {
        "episodes": "Held-out episodes to play. null: as many as it takes to decide, or suit the task"
    },
    ("forecast",): {"rewordings": "Other ways to word the instruction, to try too, as in ['Grab it','Lift it']"},
    ("record",): {"format": "npz or lerobot. null: npz if out ends so"},
    ("train", *ANY_POLICY): {
        "inputs": "What an input is, where that is in doubt: inputs.NAME=camera, goal, labels, state or text, or "
        "inputs.NAME={range:[0,1],shape:[32,32,3]}",
        "channels": "What every frame has: rgb, bgr, rgba, rgbd, grey or depth. null: read from the pictures",
    },
    ("inspect",): {"minutes": "About how long to take. What that leaves open is undecided. null: until it is done"},
    ("inspect", "explain", "audit", "forecast", "monitor"): {
        "recording": "A video, a folder of frames, an .npz or a LeRobot dataset, in place of a task",
        "fit": "How a recording of another shape is fitted to the policy: crop, pad or stretch. null: crop",
    },
    ("explain", "audit", "intent"): {
        "methods": "Saliency methods, as in [mask,gradcam]. null: all that apply",
        "chunk_step": "Explain only this step of a chunk of actions, from 0. null: all",
        "joint": "Explain only this joint of a continuous action, by its name or its number from 0. null: all",
        "edit.kind": "A counterfactual edit of your own: add, remove, move or paste",
        "edit.step": "When it happens. null: 3 for grasping, 200 for Atari",
        "edit.object": "What is added, removed or moved. null: the target",
        "edit.offset": "How far it is moved along x and y, in metres",
        "edit.box": "The part of the screen that is copied: [left,top,right,bottom]",
        "edit.to": "Where it is pasted: [left,top]",
        "edit.image": "A picture to paste instead",
    },
    ("explain", "audit", "intent", "forecast"): {
        "frames": "How many frames the slow methods get, or a forecast. null: as many as suit the command",
    },
    ("inspect", "explain", "audit", "intent", "forecast", "monitor"): {
        "episode": "Just these of a recording, as in [3,12-19]. explain also takes their numbers in `maskppo eval`",
    },
    ("explain", "intent"): {
        "video": "mp4, gif or none",
        "outcome": "Show only episodes that failed, succeeded, or ended in one way, such as dropped",
        "critics": "A critics.pth from `maskppo intent`, for what the agent expects",
        "alternative": "The action to contrast with: a name such as left, or numbers such as [20,15,10]",
    },
    ("explain", "shortcuts", "forecast"): {
        "against": "Another policy, such as this one before a remedy, on the same episodes"
    },
    ("shortcuts",): {"trained_on": "With against: the changes that it was trained on. null: as its checkpoint says"},
    ("eval", "explain"): {"invert_mask": "Play with 1 - the policy mask"},
    ("audit", "compare"): {
        "checks": "Which to run, as in [localisation,deletion]. null: all that apply",
        "fill": "What removed pixels become: mean, blur or zero",
    },
    ("audit",): {"slow_deletion": "Test the slow methods like the others, which takes hours on a CPU"},
    ("train", "inspect", "shortcuts", "forecast"): {
        "surface": "Where the table or background is: a picture that is white there, or MODULE:FUNCTION. null: found",
    },
    ("inspect", "shortcuts", "forecast"): {
        "factors": "The changes to try, as in [grey,surface,MODULE:FUNCTION]. null: all of ours",
        "fail_under": "Exit with 0 if every change is shown to keep this share of the score, 2 if one does not, else 3",
    },
    ("monitor",): {
        "false_alarms": "The share of successful episodes that may raise the alarm",
        "least_score": "The score from which an episode is a success. null: as the task reports it",
    },
    ("explain",): {"monitor": "A monitor.pth from `maskppo monitor`, to plot its risk"},
    ("intent",): {
        "intent.fit_episodes": "Training episodes to fit the critics on, at 0.4 MB each",
        "intent.check_episodes": "Held-out episodes to check calibration on. 0 skips that",
        "intent.branch_states": "States to replay alternatives from. Without them, no contrast is stated",
        "intent.step": "The step of episode 0 that intent.json and the charts describe",
    },
    ("quiz",): {
        "answers": "A folder of the files that participants saved, to score them",
        "experiment": "The pages' title",
    },
    ("train", "bench"): {
        "train": "The learner, whose own keys are train.KEY",
        "recipe": "Training's length, sizes and rates",
        "network": "PPO's network: paper, lite or fast",
    },
    ("train",): {
        "augment": "Changes to the pictures in training, as in [hue,blur]: any of those that `shortcuts` tries",
        "max_steps": "Environment steps to train for",
        "max_iterations": "Epochs to train for, in place of the recipe's max_steps",
        "experiment": "The run's name, which is a folder inside runs/",
        "run_dir": "The run's folder, anywhere",
        "resume": "Go on from run_dir if it holds a run, and else start one there",
        "save_seconds": "Between checkpoints",
        "test": "Evaluate instead of training",
        "sigma": "The log of PPO's action noise, as in rl-games",
        "mask_loss.weight": "The mask loss's weight. 0 turns it off",
        "mask_loss.threshold": "It dims the cells whose removal changes the output by less than this",
        "mask_loss.reference": "The mask that those cells are removed from: ones or learned",
        "mask_loss.start_step": "When it starts: a step, or a share of max_steps such as 50%",
        "mask_loss.every": "It is estimated from one frame in this many",
        "multi_gpu": "Train across torchrun's ranks",
        "compile": "Compile PPO's loss. auto: on a GPU",
        "wandb_activate": "Mirror the run to Weights & Biases",
        "wandb_project": "Its project there",
        "wandb_entity": "Its user or team there",
        "wandb_group": "Its group there",
        "wandb_name": "Its name there. null: the run folder's",
        "wandb_tags": "Its tags there",
        "wandb_logcode_dir": "A folder of code to upload with it",
        "wandb_id": "Set by the run, so that it can be continued",
    },
    ("train", "intent"): {"groups": "A YAML file of your own groups of transitions, for state-wise critics"},
    ("train", "intent", "bench"): {"precision": "bf16 or fp32. auto: bf16 where the hardware has it"},
    ("train", "eval"): {
        "capture_video": "Write GIFs of the first environment with its masks, in videos/",
        "capture_video_freq": "Steps from one GIF's start to the next",
        "capture_video_len": "Steps in each GIF",
    },
    ("train", *PLAYING, "bench"): {
        "task": "Its own keys are task.KEY. A checkpoint brings its task",
        "objects": "A YAML file of your own objects, for grasping",
        "seed": "Of the episodes, and of every other random number",
        "num_envs": "Environments side by side. null: a number that suits the task and device",
        "game_steps": "Ends each episode of Atari, Gym or a recording after this many steps",
        "sim": "The simulator. auto: Isaac Gym or Isaac Lab if one is installed, else MuJoCo",
        "sim_device": "The simulator's device: cpu or cuda:N. auto: the first GPU if there is one",
        "rl_device": "The policy's device, likewise",
        "pipeline": "Where Isaac Gym keeps its tensors: gpu or cpu",
        "graphics_device_id": "The GPU that Isaac Gym draws on. -1: the simulation's",
        "torch_deterministic": "Repeatable GPU kernels",
        "headless": "false opens a viewer on the first grasping environment",
        "force_render": "IsaacGymEnvs' key. Cameras always render",
    },
}
INDENT = 30


def overview() -> str:
    rows = [f"  {name:14}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: maskppo COMMAND [key=value ...]\n", *rows, "\n`maskppo COMMAND --help` lists its keys."])


def command_help(command: str) -> str:
    arguments, summary = COMMANDS[command]
    heading = f"usage: maskppo {command} {arguments}".rstrip() + f"\n\n{summary}."
    folder = Path(cfg.__file__).parent
    defaults = _defaults(folder)
    width = max(shutil.get_terminal_size((120, 0)).columns, 2 * INDENT)
    rows = []
    for key, meaning in meanings_for(command).items():
        if choices := sorted(path.stem for path in (folder / key).glob("*.yaml")):
            meaning += f". One of {', '.join(choices)}"
        setting = f"  {key}={defaults[key]} ".ljust(INDENT)
        rows.append(textwrap.fill(meaning, width, initial_indent=setting, subsequent_indent=" " * INDENT))
    if not rows:
        return heading
    return "\n".join([f"{heading} Its keys, with their defaults:\n", *rows, "\ndocs/configuration.md has more."])


def meanings_for(command: str) -> dict[str, str]:
    return {key: text for commands, keys in MEANINGS.items() if command in commands for key, text in keys.items()}


def _defaults(folder: Path) -> dict[str, str]:
    """As they would be typed."""
    file = yaml.load((folder / "config.yaml").read_bytes(), yaml.BaseLoader)  # which leaves each value as text
    groups = {group: name for entry in file.pop("defaults") if entry != "_self_" for group, name in entry.items()}
    defaults = {key: f"[{','.join(one)}]" if isinstance(one, list) else one for key, one in leaves(file).items()}
    by_recipe = [key for key in defaults if key.startswith(("network", "max_steps", "mask_loss."))]
    return {
        **groups,
        **defaults,
        **dict.fromkeys(by_recipe, "(by recipe)"),
        "train": "(by task)",
        "recipe": "(by task)",
    }
