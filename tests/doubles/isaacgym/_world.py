"""The physics behind the double: a MuJoCo model made from each environment's actors, and `mj_step`."""

from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

import mujoco
import numpy as np


def text(values):
    return " ".join(str(float(value)) for value in values)


def placed(element):
    origin = element.find("origin")
    origin = {} if origin is None else origin.attrib
    return {"pos": origin.get("xyz", "0 0 0"), "euler": origin.get("rpy", "0 0 0")}


def build_model(params, ground, actors):
    root = ElementTree.fromstring(
        f"""<mujoco><compiler angle="radian" eulerseq="XYZ"/>
        <option timestep="{params.dt / params.substeps}" gravity="{text(params.gravity)}" integrator="implicitfast"
                cone="elliptic" impratio="10"/>
        <default><geom solimp="0.97 0.993 0.001"/></default><asset/><worldbody/><actuator/></mujoco>"""
    )
    world = root.find("worldbody")
    if ground:
        plane = {"zaxis": text(ground.normal), "friction": str(ground.static_friction), "contype": "3"}
        SubElement(world, "geom", plane, type="plane", size="1 1 1", conaffinity="3")
    for actor in actors:
        body = SubElement(world, "body", pos=text(actor.pose.p), quat=text(np.roll(list(actor.pose.r), 1)))
        if not actor.asset.options.fix_base_link:
            SubElement(body, "freejoint", name=actor.name)
        add_link(root, body, actor, actor.asset.links[0])
    # PhysX takes the mean of two frictions, and MuJoCo the greater. They agree if one surface is like the ground.
    for geom in world.iter("geom") if ground else ():
        geom.set("friction", str((float(geom.get("friction")) + ground.static_friction) / 2))
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
    for actor in actors:
        if not actor.asset.options.fix_base_link:
            body = model.body(f"{actor.name}/{actor.asset.links[0]}")
            model.dof_damping[body.dofadr[0] + 3 :][:3] = actor.asset.options.angular_damping * body.inertia.mean()
    return model


def add_link(root, body, actor, name):
    asset = actor.asset
    link = asset.urdf.find(f"link[@name='{name}']")
    body.attrib.update(name=f"{actor.name}/{name}", gravcomp=str(int(asset.options.disable_gravity)))
    inertia = link.find("inertial/inertia").attrib
    SubElement(
        body,
        "inertial",
        pos=placed(link.find("inertial"))["pos"],
        mass=link.find("inertial/mass").get("value"),
        fullinertia=" ".join(inertia[key] for key in ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")),
    )
    first = asset.shape_spans[asset.links.index(name)].start
    for collision, properties in zip(link.findall("collision"), asset.shapes[first:]):
        shape = collision.find("geometry")[0]
        contacts = {"contype": "1", "conaffinity": "0"} if actor.filter > 0 else {"contype": "2", "conaffinity": "3"}
        geom = SubElement(body, "geom", {**placed(collision), **contacts}, type=shape.tag)
        geom.set("friction", str(properties.friction))
        if shape.tag == "mesh":
            geom.set("mesh", f"{actor.name}/{shape.get('filename')}")
            SubElement(
                root.find("asset"), "mesh", name=geom.get("mesh"), file=str(asset.path.parent / shape.get("filename"))
            )
        elif shape.tag == "box":
            geom.set("size", text(np.array(shape.get("size").split(), float) / 2))
        else:
            geom.set("size", text([shape.get("radius"), float(shape.get("length", 0)) / 2]))
    for joint in asset.urdf.findall("joint"):
        if joint.find("parent").get("link") == name:
            child = SubElement(body, "body", placed(joint))
            if joint.get("type") != "fixed":  # <mimic> is ignored, as in the real one
                add_joint(root, child, actor, joint)
            add_link(root, child, actor, joint.find("child").get("link"))


def add_joint(root, body, actor, joint):
    dof, name = actor.dofs[actor.asset.dof_names.index(joint.get("name"))], joint.get("name")
    kind = {"revolute": "hinge", "prismatic": "slide"}[joint.get("type")]
    limits = {"range": text([dof["lower"], dof["upper"]]), "armature": str(dof["armature"])}
    SubElement(body, "joint", limits, name=name, type=kind, axis=joint.find("axis").get("xyz"))
    driven = dof["driveMode"] == 1
    gains = {"kp": str(dof["stiffness"] * driven), "kv": str(dof["damping"] * driven)}
    SubElement(root.find("actuator"), "position", gains, joint=name, forcerange=text([-dof["effort"], dof["effort"]]))


class World:
    """Its arrays have Isaac Gym's layouts. Only the first actor may have joints."""

    def __init__(self, params, ground, envs):
        built = {}
        for env in envs:
            assets = tuple(id(actor.asset) for actor in env.actors)
            env.model = built[assets] = built.get(assets) or build_model(params, ground, env.actors)
        model, actors = envs[0].model, envs[0].actors
        self.model, self.datas = model, [mujoco.MjData(env.model) for env in envs]
        self.actors, self.substeps, self.dofs = actors, params.substeps, model.nu
        self.body_ids = [model.body(f"{actor.name}/{link}").id for actor in actors for link in actor.asset.links]
        self.root_rows = np.cumsum([0] + [len(actor.asset.links) for actor in actors[:-1]])
        for data in self.datas:
            mujoco.mj_forward(data.model, data)

    def step(self):
        for data in self.datas:
            mujoco.mj_step(data.model, data, self.substeps)

    def bodies(self):
        """(envs, bodies, 13). Only free bodies are given velocities."""
        rows = np.zeros((len(self.datas), len(self.body_ids), 13))
        for row, data in zip(rows, self.datas):
            mujoco.mj_kinematics(data.model, data)
            row[:, :3], row[:, 3:7] = data.xpos[self.body_ids], data.xquat[self.body_ids][:, [1, 2, 3, 0]]
            for actor, root in zip(self.actors, self.root_rows):
                if not actor.asset.options.fix_base_link:
                    velocity = data.joint(actor.name).qvel
                    row[root, 7:] = *velocity[:3], *data.xmat[self.body_ids[root]].reshape(3, 3) @ velocity[3:]
        return rows

    def dof_states(self):
        return np.array([np.stack([data.qpos[: self.dofs], data.qvel[: self.dofs]], 1) for data in self.datas])

    def jacobians(self):
        """(envs, links - 1, 6, dofs), for a fixed base. As in PhysX, of each link's centre of mass."""
        links = self.body_ids[1 : len(self.actors[0].asset.links)]
        result = np.zeros((len(self.datas), len(links), 6, self.model.nv))
        for rows, data in zip(result, self.datas):
            mujoco.mj_kinematics(data.model, data)
            mujoco.mj_comPos(data.model, data)
            for row, link in zip(rows, links):
                mujoco.mj_jacBodyCom(data.model, data, row[:3], row[3:], link)
        return result[..., : self.dofs]

    def set_root(self, env, actor, row):
        joint, matrix, quat = self.datas[env].joint(self.actors[actor].name), np.zeros(9), np.roll(row[3:7], 1)
        mujoco.mju_quat2Mat(matrix, quat.astype(float))
        joint.qpos[:], joint.qvel[:] = [*row[:3], *quat], [*row[7:10], *row[10:] @ matrix.reshape(3, 3)]

    def set_dofs(self, env, rows):
        self.datas[env].qpos[: self.dofs], self.datas[env].qvel[: self.dofs] = rows.T
