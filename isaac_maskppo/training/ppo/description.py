"""Says how a grasping policy was trained, from its checkpoint's own settings."""

from __future__ import annotations

from isaac_maskppo.training.runs.checkpoint import Checkpoint


def how_trained(checkpoint: Checkpoint) -> str | None:
    """None for the other algorithms' agents."""
    if checkpoint.algorithm != "ppo":
        return None
    if checkpoint.trained_by_rl_games:
        return f"Trained by rl-games' own PPO for {checkpoint.step:,} steps."
    train, steps = checkpoint.config["train"], checkpoint.step
    teacher = train.get("teacher") or {}
    practised, taught = (min(steps, teacher.get(f"{stage}_until_step", 0)) for stage in ("practice", "imitation"))
    stages = []
    if teacher:
        stages.append(f"{max(0, taught - practised):,} steps of imitating a teacher that reads true poses")
    if steps > taught or not teacher:
        method = "Mask PPO" if train["params"]["network"]["masks"] else "PPO"
        stages.append(f"{steps - taught:,} steps of {method} {_reward(checkpoint)}")
    notes = [] if teacher else ["It had no teacher."]
    if windows := train["params"]["network"].get("windows"):
        notes.append(f"It is sealed, and reads {windows} windows of the picture.")
    if teacher.get("pointing_weight"):
        notes.append("A head beside the masks was taught the target's pixels, in training only.")
    if teacher and train["params"]["network"].get("shape_matching"):
        notes.append("Its readers of shape were taught every object's pixels and true shapes, in training only.")
    if teacher and steps <= taught:
        notes.append("It has had no reinforcement learning.")
    elif train.get("true_critic", {}).get("enabled"):
        notes.append("A critic that reads true poses judged its actions, in training only.")
    if train.get("dense_baseline") and steps > taught:
        notes.append("Each action's dense reward was judged against the mean action's, from true poses.")
    return " ".join([f"Trained by {', then '.join(stages)}.", *notes])


def _reward(checkpoint: Checkpoint) -> str:
    reward = checkpoint.config["task"].get("reward")
    if not isinstance(reward, dict) or "dense_weight" not in reward:  # not grasping
        return "on the task's own reward"
    if not reward["dense_weight"]:
        return "on the sparse reward"
    if 0 < reward["fade_end_step"] <= checkpoint.step:
        return f"on the sparse reward, with a dense one until step {reward['fade_end_step']:,}"
    return "with a dense reward"
