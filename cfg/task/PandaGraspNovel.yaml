# Each episode has three objects from a pool, and only its picture says which is the target.
defaults: [PandaGraspDumbbell, _self_]

_learners_: [MaskPPO_FiLM, MaskPPO_MaskattL, MaskPPO, PPO, MaskPPO_Sealed]
_recipes_: novel
name: PandaGraspNovel
target: any
objects: null
pool: procedural  # or procedural_and_dumbbell, other_shapes, or a folder of meshes
