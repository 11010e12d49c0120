"""LeRobot's policies, played as they are deployed."""
