"""What an agent faces: rules, rewards and scripted baselines."""

GRASP_TASKS = ("PandaGraspDumbbell", "PandaGraspWrap", "PandaGraspTennisCase", "PandaGraspAny", "PandaGraspNovel")
