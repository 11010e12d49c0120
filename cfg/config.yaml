# `maskppo COMMAND --help` explains these keys, and docs/configuration.md the others.
defaults:
  - _self_
  - task: PandaGraspDumbbell
  - train: MaskPPO_MaskattL
  - recipe: paper
  - sim: auto

network: paper  # or lite, or fast
objects: null  # a YAML file of your own objects
seed: 42  # -1: a random one
num_envs: null  # null: sized to the device
max_steps: null  # set by the recipe
max_iterations: null
checkpoint: null
test: false
sigma: null  # the log of the action noise, as in rl-games
experiment: null
run_dir: null
resume: false  # go on from run_dir, if it holds a run
save_seconds: 60
augment: []  # changes to the pictures in training, as in [hue,blur]

mask_loss:  # set by the recipe
  weight: 0.0
  threshold: 0.01
  reference: ones
  start_step: 0
  every: 1

sim_device: auto
rl_device: auto
graphics_device_id: -1  # -1: the simulation's own GPU
multi_gpu: false
pipeline: gpu
precision: auto
compile: auto  # the update: on a GPU, yes
torch_deterministic: false
headless: true
force_render: false
capture_video: false
capture_video_freq: 1464
capture_video_len: 100

wandb_activate: false
wandb_project: isaac_maskppo
wandb_entity: null
wandb_group: null
wandb_name: null  # null: the run folder's name
wandb_tags: []
wandb_logcode_dir: null
wandb_id: null  # set by the run, so that it can be continued

episodes: null  # null: the task's own number
policy: null
invert_mask: false
out: null
overwrite: false  # replace files that the command did not write
format: null  # of what `record` writes. null: by the name of `out`
recording: null  # a video, a folder of frames, an .npz or a LeRobot dataset, in place of a task
fit: null  # for one of another shape. null: crop
inputs: null  # this and the next five set parts of the setup. null: it is worked out, and printed
channels: null
surface: null
outputs: null
actions: null
success: null
instruction: null

methods: null  # this and the rest are for explain, audit, shortcuts and quiz. null: all that apply
checks: null
frames: null  # null: as many as suit the command
chunk_step: null  # null: maps explain the whole chunk of actions
joint: null  # null: and all of its joints
slow_deletion: false
fill: mean
game_steps: null
video: mp4
episode: null
rewordings: null
outcome: null
against: null
factors: null
fail_under: null
minutes: null
trained_on: null  # null: as the checkpoint says
answers: null
edit:
  kind: null
  step: null
  object: null
  offset: [0.08, 0.0]
  box: null
  to: null
  image: null

false_alarms: 0.1  # this and the next are for monitor
least_score: null
monitor: null  # a monitor.pth, for explain

alternative: null  # this and the rest are for intent
groups: null
critics: null
intent:
  fit_episodes: 3840
  check_episodes: 1000
  branch_states: 768
  step: 11
