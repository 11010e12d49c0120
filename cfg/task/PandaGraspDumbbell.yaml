# Holds no interpolation, so that IsaacGymEnvs' launcher can read it too.
_target_: isaac_maskppo.tasks.grasp.task.PandaGrasp
_learners_: [MaskPPO_MaskattL, MaskPPO, PPO, MaskPPO_FiLM, MaskPPO_Sealed]  # the first is the default
name: PandaGraspDumbbell
physics_engine: physx
seed: 0

target: dumbbell  # or several, or any
objects:
  dumbbell: {urdf: dumbbell/dumbbell.urdf}
  wrap: {urdf: wrap/wrap.urdf}
  tennis_case: {urdf: tennis_case/tennis_case.urdf}
pool: null  # in place of `objects`: see PandaGraspNovel
target_picture: null  # a photograph, in place of the drawn one
robot:
  urdf: null  # Franka's own description, in place of ours

sensors:  # the benchmark has the hand's colour picture and the target's, at 128 pixels
  size: 128
  depth: false  # of the hand camera, in metres
  joints: false  # positions, then velocities
  outside: false  # a camera beside the tray

env:
  numEnvs: null  # null: sized to the device
  numActions: 3
  enableCameraSensors: true

reward:
  dense_weight: 0.0
  fade_start_step: 0
  fade_end_step: 0  # 0: never fades

randomize:  # for each episode, with strengths from 0 to 1. null follows `all`
  all: 0.0
  target_colour: null
  clutter_colour: null
  light: null
  camera: null
  friction: null
  mass: null
  textures: 0.0  # this and the rest do not follow `all`
  same_colour: 0.0
  spared: 0.0  # no strength, but the chance that an episode goes without each factor above
  camera_noise: 0.0  # this and the rest work on Isaac Gym too
  action_delay: 0.0
  target_picture: 0.0

sim:
  backend: auto
  dt: 0.0125
  up_axis: z
  gravity: [0.0, 0.0, -9.81]
  num_threads: 0  # MuJoCo and the CPU camera; 0: every core
  mjwarp: {contacts_per_env: 96, constraints_per_env: 256}
  use_gpu_pipeline: true  # Isaac Gym's
  substeps: 2  # this and the rest are for sim=isaacgym and sim=physx
  physx:
    solver_type: 1  # TGS
    num_position_iterations: 12
    num_velocity_iterations: 1
    contact_offset: 0.005
    rest_offset: 0.0
    bounce_threshold_velocity: 0.2
    max_depenetration_velocity: 10.0  # at 1, the arm pushes its fingers up to 5 cm into clutter
    friction_offset_threshold: 0.001  # this and the rest are for Isaac Gym only
    friction_correlation_distance: 0.0005
    default_buffer_size_multiplier: 5.0
    max_gpu_contact_pairs: 1048576
    num_threads: 4
    contact_collection: 0  # no contact forces are read
