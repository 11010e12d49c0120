_target_: isaac_maskppo.tasks.atari.task.Atari
_learners_: [MaskA3C_MaskattL, MaskA3C, PolicyMaskA3C, ValueMaskA3C, A3C]  # the first is the default
name: Atari
seed: 0

game: Breakout
step_limit: 10000  # of one game
stack: null  # the agent is given this many frames, as bytes. null: one, standardised as in the paper

env:
  numEnvs: null  # the learner decides
