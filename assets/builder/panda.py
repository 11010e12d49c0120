"""The Franka Panda: Franka's published kinematics, inertias and limits, in shells of our own."""

from __future__ import annotations

import math

import numpy as np

from isaac_maskppo.sim.urdf import Inertial, Joint, Link, Solid, Vector, ball, box, cylinder, hull, transform

RIGHT_ANGLE = math.pi / 2

# Origin, roll, then limits: lower and upper (rad), torque (N m), speed (rad/s).
ARM_JOINTS = [
    ((0, 0, 0.333), 0, (-2.8973, 2.8973, 87, 2.175)),
    ((0, 0, 0), -RIGHT_ANGLE, (-1.7628, 1.7628, 87, 2.175)),
    ((0, -0.316, 0), RIGHT_ANGLE, (-2.8973, 2.8973, 87, 2.175)),
    ((0.0825, 0, 0), RIGHT_ANGLE, (-3.0718, -0.0698, 87, 2.175)),
    ((-0.0825, 0.384, 0), -RIGHT_ANGLE, (-2.8973, 2.8973, 12, 2.61)),
    ((0, 0, 0), RIGHT_ANGLE, (-0.0175, 3.7525, 12, 2.61)),
    ((0.088, 0, 0), RIGHT_ANGLE, (-2.8973, 2.8973, 12, 2.61)),
]

# Mass, centre of mass and inertia of links 0 to 7, as `_inertial` takes them.
ARM_INERTIALS = [
    (0.629769, (-0.041018, -0.00014, 0.049974), (0.00315, 8.2904e-7, 0.00015, 0.00388, 8.2299e-6, 0.004285)),
    (4.970684, (0.003875, 0.002081, -0.04762), (0.70337, -0.000139, 0.006772, 0.70661, 0.019169, 0.009117)),
    (0.646926, (-0.003141, -0.02872, 0.003495), (0.007962, -0.003925, 0.010254, 0.02811, 0.000704, 0.025995)),
    (3.228604, (0.027518, 0.039252, -0.066502), (0.037242, -0.004761, -0.011396, 0.036155, -0.012805, 0.01083)),
    (3.587895, (-0.05317, 0.104419, 0.027454), (0.025853, 0.007796, -0.001332, 0.019552, 0.008641, 0.028323)),
    (1.225946, (-0.011953, 0.041065, -0.038437), (0.035549, -0.002117, -0.004037, 0.029474, 0.000229, 0.008627)),
    (1.666555, (0.060149, -0.014117, -0.010517), (0.001964, 0.000109, -0.001158, 0.004354, 0.000341, 0.005433)),
    (0.735522, (0.010517, -0.004252, 0.061597), (0.012516, -0.000428, -0.001196, 0.010027, -0.000741, 0.004815)),
]

# Each link's shell is a tube of one radius along a path in the link's frame.
ARM_SHELLS: list[tuple[float, list[Vector]]] = [
    (0.075, [(0, 0, 0.001), (0, 0, 0.14)]),
    (0.058, [(0, 0, -0.19), (0, 0, -0.12), (0, -0.055, 0)]),
    (0.058, [(0, -0.195, 0), (0, -0.12, 0), (0, 0, 0.055)]),
    (0.054, [(0, 0, -0.12), (0, 0, -0.08), (0.0825, 0.05, 0)]),
    (0.054, [(-0.0825, 0.125, 0), (-0.0825, 0.08, 0), (0, 0, 0.05)]),
    (0.046, [(0, 0, -0.26), (0, 0, -0.2), (0, 0.075, -0.1), (0, 0.075, 0)]),
    (0.046, [(0, 0, 0.035), (0, 0, 0), (0.088, 0.02, 0), (0.088, -0.052, 0)]),
    (0.044, [(0, 0, 0.052), (0, 0, 0.107)]),
]


def links() -> list[Link]:
    return [*(_arm_link(index) for index in range(8)), _hand(), _finger("left", 1), _finger("right", -1)]


def joints() -> list[Joint]:
    arm = []
    for index, (xyz, roll, limit) in enumerate(ARM_JOINTS, 1):
        parent, child = f"panda_link{index - 1}", f"panda_link{index}"
        arm.append(Joint(f"panda_joint{index}", "revolute", parent, child, transform(xyz, (roll, 0, 0)), limit=limit))
    mount = transform((0, 0, 0.107), (0, 0, -math.pi / 4))
    flange = Joint("panda_hand_joint", "fixed", "panda_link7", "panda_hand", mount)
    fingers = [
        Joint(
            f"panda_finger_joint{number}",
            "prismatic",
            "panda_hand",
            f"panda_{side}finger",
            transform((0, 0, 0.0584)),
            axis=(0, sign, 0),
            limit=(0, 0.04, 100, 0.2),
            mimic=mimic,
        )
        for number, side, sign, mimic in ((1, "left", 1, None), (2, "right", -1, "panda_finger_joint1"))
    ]
    return [*arm, flange, *fingers]


def _arm_link(index: int) -> Link:
    radius, path = ARM_SHELLS[index]
    tubes = [cylinder(radius, start, end) for start, end in zip(path, path[1:])]
    bends = [ball(radius * 1.04, point) for point in path[1 : None if 1 <= index <= 5 else -1]]
    towards_next = [first + 0.12 * (second - first) for first, second in zip(path[0], path[1])]
    collar = cylinder(radius + 0.002, path[0], towards_next)
    hubs = [cylinder(0.9 * radius, (0, 0, -0.06), (0, 0, 0.06))] if index in (2, 4, 6) else []
    visuals = {"white": tubes + bends, "charcoal": [collar, *hubs]}
    return Link(f"panda_link{index}", _inertial(*ARM_INERTIALS[index]), visuals, tubes)


def _hand() -> Link:
    sections = [(0.0, 0.028, 0.085), (0.012, 0.031, 0.102), (0.066, 0.018, 0.1)]  # z, half depth, half width
    palm = hull([(i * x, j * y, z) for z, x, y in sections for i in (-1, 1) for j in (-1, 1)])
    camera_housing = box((0.05, 0.04, 0.02), (0.055, 0, 0.006))
    visuals = {"white": [palm], "charcoal": [camera_housing]}
    return Link("panda_hand", _inertial(0.73, (-0.01, 0, 0.03), (0.001, 0, 0, 0.0025, 0, 0.0017)), visuals, [palm])


def _finger(side: str, sign: int) -> Link:
    shank: list[Solid] = [
        box((0.022, 0.015, 0.02), (0, sign * 0.0185, 0.011)),
        box((0.0175, 0.007, 0.0235), (0, sign * 0.0159, 0.02835), sign * math.pi / 6),
    ]
    pad = box((0.0175, 0.0152, 0.0185), (0, sign * 0.00758, 0.04525))
    inertial = _inertial(0.015, (0, 0, 0), (2.375e-6, 0, 0, 2.375e-6, 0, 7.5e-7))
    return Link(f"panda_{side}finger", inertial, {"steel": shank, "charcoal": [pad]}, [*shank, pad])


def _inertial(mass: float, centre: Vector, inertia: Vector) -> Inertial:
    xx, xy, xz, yy, yz, zz = inertia
    return Inertial(mass, np.array(centre), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]))
