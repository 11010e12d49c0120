# The target changes from episode to episode, and only its picture says which it is.
defaults: [PandaGraspDumbbell, _self_]

_learners_: [MaskPPO_FiLM, MaskPPO_MaskattL, MaskPPO, PPO, MaskPPO_Sealed]
name: PandaGraspAny
target: any
