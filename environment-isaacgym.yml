# For Isaac Gym Preview 4, which stops at Python 3.8. docs/simulators.md has the steps that follow.
name: maskppo-isaacgym
channels: [conda-forge]
dependencies:
  - python=3.8
  - numpy<1.24  # Isaac Gym uses np.float
  - ninja  # gymtorch compiles itself on first import
  - pip
  - pip:
      - torch==2.4.1  # the last for Python 3.8
