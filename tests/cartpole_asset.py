"""Three boxes in place of Isaac Lab's remote cartpole. Run it with a folder, and set ISAACSIM_ASSET_ROOT to that."""

import sys
from pathlib import Path

PLACE = "Isaac/IsaacLab/Robots/Classic/Cartpole/cartpole.usd"


def link(name, size, colour, centre=(0, 0, 0)):
    x, y, z = (side**2 / 12 for side in size)
    return f"""
    def Xform "{name}" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) {{
        float physics:mass = 1
        point3f physics:centerOfMass = {centre}
        float3 physics:diagonalInertia = {(y + z, x + z, x + y)}
        def Cube "look" {{
            double size = 1
            color3f[] primvars:displayColor = [{colour}]
            double3 xformOp:translate = {centre}
            float3 xformOp:scale = {size}
            uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]
        }}
    }}"""


def joint(kind, parent, child, axis):
    return f"""
    def Physics{kind}Joint "{parent}_to_{child}" {{
        rel physics:body0 = </cartpole/{parent}>
        rel physics:body1 = </cartpole/{child}>
        uniform token physics:axis = "{axis}"
    }}"""


SCENE = f"""#usda 1.0
(
    defaultPrim = "cartpole"
    metersPerUnit = 1
    upAxis = "Z"
)
def Xform "cartpole" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) {{
    {link("slider", (0.03, 8, 0.03), (0.3, 0.3, 0.3))}
    {link("cart", (0.2, 0.3, 0.2), (0.1, 0.2, 0.9))}
    {link("pole", (0.06, 0.1, 1), (0.9, 0.2, 0.1), centre=(-0.14, 0, 0.5))}
    def PhysicsFixedJoint "to_the_world" {{
        rel physics:body1 = </cartpole/slider>
    }}
    {joint("Prismatic", "slider", "cart", "Y")}
    {joint("Revolute", "cart", "pole", "X")}
}}
"""


def write(root):
    path = Path(root, PLACE)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(SCENE)


if __name__ == "__main__":
    write(sys.argv[1])
