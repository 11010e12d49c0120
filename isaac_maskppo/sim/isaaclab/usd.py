"""Writes our URDFs onto a USD stage. Isaac Lab's own importer is an extra that pip cannot resolve."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

import numpy as np
import trimesh
from newton.utils import color_srgb_to_linear
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade, Vt
from scipy.spatial.transform import Rotation

from isaac_maskppo.sim.simulator import CONTACT_IMPEDANCE
from isaac_maskppo.sim.urdf import Inertial, Joint, LinkEntry, Shape, parse_urdf
from isaac_maskppo.sim.visuals import Visual, read_visual

Types = Sdf.ValueTypeNames
SOLIMP = (*CONTACT_IMPEDANCE, 0.001, 0.5, 2.0)  # the rest are MuJoCo's defaults


def add_robot(root: Usd.Prim, urdf: Path, friction: float, link_friction: Mapping[str, float]) -> None:
    """Adds an arm's links under `root`: fixed to the ground, with gravity compensated and no self-collisions."""
    stage, (links, joints) = root.GetStage(), parse_urdf(urdf)
    UsdPhysics.ArticulationRootAPI.Apply(root)
    root.CreateAttribute("newton:selfCollisionEnabled", Types.Bool).Set(False)
    frames = {links[0].name: np.eye(4)}
    for joint in joints:
        frames[joint.child] = frames[joint.parent] @ joint.origin
    for link in links:
        body = UsdGeom.Xform.Define(stage, root.GetPath().AppendChild(link.name))
        _place(body, frames[link.name])
        _add_shapes(body.GetPrim(), urdf.parent, link, link_friction.get(link.name, friction))
        _make_body(body.GetPrim(), link.inertial)
        body.GetPrim().CreateAttribute("mjc:gravcomp", Types.Float).Set(1.0)
    anchor = UsdPhysics.FixedJoint.Define(stage, root.GetPath().AppendChild("anchor"))
    anchor.CreateBody1Rel().AddTarget(root.GetPath().AppendChild(links[0].name))
    for joint in joints:
        _add_joint(root, joint)


def add_single(root: Usd.Prim, urdf: Path, friction: float, free: bool) -> None:
    """Adds the shapes of a one-link URDF to `root`, and its mass if it is `free` to move."""
    (link,), _ = parse_urdf(urdf)
    _add_shapes(root, urdf.parent, link, friction)
    if free:
        _make_body(root, link.inertial)


def add_ground(root: Usd.Prim, friction: float) -> None:
    plane = UsdGeom.Plane.Define(root.GetStage(), root.GetPath().AppendChild("plane"))
    plane.CreateAxisAttr("Z")
    _collide(plane, _surface(root, friction))


def _make_body(prim: Usd.Prim, inertial: Inertial | None) -> None:
    UsdPhysics.RigidBodyAPI.Apply(prim)
    if inertial:
        moments, axes = np.linalg.eigh(inertial.inertia)
        mass = UsdPhysics.MassAPI.Apply(prim)
        mass.CreateMassAttr(inertial.mass)
        mass.CreateCenterOfMassAttr(Gf.Vec3f(*inertial.centre))
        mass.CreateDiagonalInertiaAttr(Gf.Vec3f(*moments))
        mass.CreatePrincipalAxesAttr(_quat(axes * np.linalg.det(axes)))


def _add_joint(root: Usd.Prim, entry: Joint) -> None:
    kinds = {"fixed": UsdPhysics.FixedJoint, "revolute": UsdPhysics.RevoluteJoint}
    joint = kinds.get(entry.kind, UsdPhysics.PrismaticJoint).Define(
        root.GetStage(), root.GetPath().AppendChild(entry.name)
    )
    onto_axis = trimesh.geometry.align_vectors([1, 0, 0], entry.axis)[:3, :3]  # USD's joints move along or about x
    joint.CreateBody0Rel().AddTarget(root.GetPath().AppendChild(entry.parent))
    joint.CreateBody1Rel().AddTarget(root.GetPath().AppendChild(entry.child))
    joint.CreateLocalPos0Attr(Gf.Vec3f(*entry.origin[:3, 3]))
    joint.CreateLocalRot0Attr(_quat(entry.origin[:3, :3] @ onto_axis))
    joint.CreateLocalRot1Attr(_quat(onto_axis))
    if entry.kind == "fixed":
        return
    turns = entry.kind == "revolute"
    lower, upper = np.degrees(entry.limit[:2]).tolist() if turns else entry.limit[:2]
    joint.CreateLowerLimitAttr(lower)
    joint.CreateUpperLimitAttr(upper)
    # Any gain makes it a position servo. Isaac Lab's actuator then writes the true one.
    UsdPhysics.DriveAPI.Apply(joint.GetPrim(), "angular" if turns else "linear").CreateStiffnessAttr(1.0)
    if entry.mimic:
        joint.GetPrim().AddAppliedSchema("NewtonMimicAPI")
        joint.GetPrim().CreateRelationship("newton:mimicJoint").AddTarget(root.GetPath().AppendChild(entry.mimic))


def _add_shapes(body: Usd.Prim, folder: Path, link: LinkEntry, friction: float) -> None:
    stage, surface = body.GetStage(), _surface(body, friction)
    for index, shape in enumerate(link.collisions):
        _collide(_solid(stage, body.GetPath().AppendChild(f"collision_{index}"), folder, shape), surface)
    for index, shape in enumerate(link.visuals):
        if shape.file and shape.colour:
            visual = read_visual(folder / shape.file, link.name, shape.colour)
            mesh = _mesh(stage, body.GetPath().AppendChild(f"visual_{index}"), visual.vertices, visual.faces)
            _paint(mesh, visual, (folder / shape.file).with_suffix(".png"))


def _solid(stage: Usd.Stage, path: Sdf.Path, folder: Path, shape: Shape) -> UsdGeom.Gprim:
    scale: Sequence[float] = (1, 1, 1)
    if shape.file:
        hull = trimesh.load_mesh(folder / shape.file)
        solid = _mesh(stage, path, hull.vertices, hull.faces)
        UsdPhysics.MeshCollisionAPI.Apply(solid.GetPrim()).CreateApproximationAttr("convexHull")
    elif shape.kind == "box":
        solid, scale = UsdGeom.Cube.Define(stage, path), shape.sizes["size"]
        solid.CreateSizeAttr(1.0)
    else:
        solid = (UsdGeom.Cylinder if shape.kind == "cylinder" else UsdGeom.Sphere).Define(stage, path)
        solid.CreateRadiusAttr(*shape.sizes["radius"])
        if shape.kind == "cylinder":
            solid.CreateHeightAttr(*shape.sizes["length"])
    _place(solid, shape.origin)
    solid.AddScaleOp().Set(Gf.Vec3f(*scale))
    return solid


def _collide(solid: UsdGeom.Gprim, surface: UsdShade.Material) -> None:
    solid.CreatePurposeAttr(UsdGeom.Tokens.guide)  # cameras do not draw it
    UsdPhysics.CollisionAPI.Apply(solid.GetPrim())
    UsdShade.MaterialBindingAPI.Apply(solid.GetPrim()).Bind(surface, materialPurpose="physics")
    solid.GetPrim().CreateAttribute("mjc:solimp", Types.DoubleArray).Set(SOLIMP)


def _surface(parent: Usd.Prim, friction: float) -> UsdShade.Material:
    material = UsdShade.Material.Define(parent.GetStage(), parent.GetPath().AppendChild("surface"))
    physics = UsdPhysics.MaterialAPI.Apply(material.GetPrim())
    physics.CreateStaticFrictionAttr(friction)
    physics.CreateDynamicFrictionAttr(friction)
    return material


def _mesh(stage: Usd.Stage, path: Sdf.Path, vertices: np.ndarray, faces: np.ndarray) -> UsdGeom.Mesh:
    mesh = UsdGeom.Mesh.Define(stage, path)
    mesh.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(np.asarray(vertices, np.float32)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(np.asarray(faces, np.int32).ravel()))
    mesh.CreateFaceVertexCountsAttr([3] * len(faces))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    return mesh


def _paint(mesh: UsdGeom.Mesh, visual: Visual, image: Path) -> None:
    if visual.texture is None:
        mesh.CreateDisplayColorAttr([Gf.Vec3f(*color_srgb_to_linear(visual.colour.tolist()))])
        return
    stage, path = mesh.GetPrim().GetStage(), mesh.GetPath().AppendChild("look")
    uv = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", Types.TexCoord2fArray, UsdGeom.Tokens.vertex)
    uv.Set(Vt.Vec2fArray.FromNumpy(visual.texture.uv.astype(np.float32)))
    mesh.CreateNormalsAttr(Vt.Vec3fArray.FromNumpy(visual.texture.normals.astype(np.float32)))
    material = UsdShade.Material.Define(stage, path)
    surface, texture = (UsdShade.Shader.Define(stage, path.AppendChild(name)) for name in ("surface", "texture"))
    surface.CreateIdAttr("UsdPreviewSurface")
    texture.CreateIdAttr("UsdUVTexture")
    texture.CreateInput("file", Types.Asset).Set(str(image))
    surface.CreateInput("diffuseColor", Types.Color3f).ConnectToSource(texture.CreateOutput("rgb", Types.Float3))
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", Types.Token))
    UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)


def _place(prim: UsdGeom.Xformable, frame: np.ndarray) -> None:
    prim.AddTranslateOp().Set(Gf.Vec3d(*frame[:3, 3]))
    prim.AddOrientOp().Set(_quat(frame[:3, :3]))


def _quat(rotation: np.ndarray) -> Gf.Quatf:
    return Gf.Quatf(*np.roll(Rotation.from_matrix(rotation).as_quat(), 1).tolist())
