"""A mesh's files with their shape and colours only. Comments, headers and EXIF data name people and places.

The numbers are kept byte for byte: exporting through trimesh would round them and lose some colours.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import re
import struct
from contextlib import suppress
from pathlib import Path

import trimesh
from PIL import Image

from isaac_maskppo.sim.importer.cache import Conversion
from isaac_maskppo.sim.importer.meshes import MaterialResolver
from isaac_maskppo.utils.pictures import pixels_as_png

OBJ_KEYWORDS = ("v", "vt", "vn", "f", "usemtl")
MTL_KEYWORDS = ("newmtl", "kd", "ka", "ks", "ns")
GLTF_NOTES = ("name", "extras", "copyright", "generator", "KHR_xmp", "KHR_xmp_json_ld")
MATERIALS = "materials.mtl"
STL_HEADER, STL_TRIANGLE = 80, 50  # bytes


def stripped_mesh(path: Path) -> dict[str, bytes]:
    """Returns the contents, by name, of a mesh and of the materials and textures that it names."""
    files = _Files(path)
    strip = {".obj": _obj, ".stl": _stl, ".ply": _ply, ".glb": _glb}[path.suffix.lower()]
    return {path.name: strip(path.read_bytes(), files), **files.added}


class _Files:
    """The files that a mesh names. They get new names, since theirs may be full paths."""

    def __init__(self, mesh: Path) -> None:
        self._resolver = MaterialResolver(Conversion(), mesh)
        self._textures: dict[str, str] = {}
        self.added: dict[str, bytes] = {}

    def read(self, name: str) -> bytes:
        """Returns a named file's contents, or nothing for a missing one, which the import has warned of."""
        if name.startswith("data:"):
            return base64.b64decode(name.partition(",")[2])
        with suppress(FileNotFoundError):
            return self._resolver.get(name)
        return b""

    def add_texture(self, name: str) -> str | None:
        if name not in self._textures and (pixels := _pixels(self.read(name))):
            self._textures[name] = f"texture_{len(self._textures)}.png"
            self.added[self._textures[name]] = pixels
        return self._textures.get(name)


def _pixels(picture: bytes) -> bytes:
    """Returns a picture as a bare PNG, or nothing for an unreadable one, which the import has not used either."""
    with suppress(OSError, ValueError), Image.open(io.BytesIO(picture)) as image:
        return pixels_as_png(image)
    return b""


def _statements(contents: bytes) -> list[tuple[str, str]]:
    """Splits an OBJ or MTL file into each line's keyword and the rest of it."""
    text = trimesh.util.decode_text(contents).lstrip("\ufeff").replace("\r\n", "\n").replace("\\\n", "")
    lines = (line.strip().split(None, 1) for line in text.splitlines())
    return [(words[0].lower(), words[1]) for words in lines if len(words) == 2]


def _obj(contents: bytes, files: _Files) -> bytes:
    lines = []
    for keyword, rest in _statements(contents):
        if keyword in OBJ_KEYWORDS:
            lines.append(f"{keyword} {_uncommented(keyword, rest)}\n")
        elif keyword == "mtllib" and MATERIALS not in files.added:
            files.added[MATERIALS] = _mtl(files.read(rest), files)
            lines.append(f"mtllib {MATERIALS}\n")
    return "".join(lines).encode()


def _mtl(contents: bytes, files: _Files) -> bytes:
    lines = []
    for keyword, rest in _statements(contents):
        if keyword in MTL_KEYWORDS:
            lines.append(f"{keyword} {_uncommented(keyword, rest)}\n")
        elif keyword == "map_kd" and (texture := files.add_texture(rest)):
            lines.append(f"map_Kd {texture}\n")
    return "".join(lines).encode()


def _uncommented(keyword: str, rest: str) -> str:
    if keyword in ("usemtl", "newmtl"):  # some exporters call a material after its texture's path
        return hashlib.sha256(" ".join(rest.split()).encode()).hexdigest()[:12]
    return rest.partition("#")[0].rstrip()


def _stl(contents: bytes, files: _Files) -> bytes:
    triangles = int.from_bytes(contents[STL_HEADER : STL_HEADER + 4], "little")
    if len(contents) == STL_HEADER + 4 + STL_TRIANGLE * triangles:
        return bytes(STL_HEADER) + contents[STL_HEADER:]
    return re.sub(rb"(?i)(solid)[^\r\n]*", rb"\1", contents)


def _ply(contents: bytes, files: _Files) -> bytes:
    header, end, body = contents.partition(b"end_header")
    lines = []
    for line in header.decode(errors="replace").splitlines():
        if line.lower().split()[:1] not in (["comment"], ["obj_info"]):
            lines.append(f"{line}\n")
        elif (named := re.search(r"(?i)texturefile(.*)", line)) and (texture := files.add_texture(named[1])):
            lines.append(f"comment TextureFile {texture}\n")
    return "".join(lines).encode() + end + body


def _glb(contents: bytes, files: _Files) -> bytes:
    """Strips a GLB file: a header of 12 bytes, then a JSON and a binary chunk, each after its length and type."""
    (length,) = struct.unpack_from("<I", contents, 12)
    gltf = json.loads(
        contents[20 : 20 + length],
        object_hook=lambda fields: {key: value for key, value in fields.items() if key not in GLTF_NOTES},
    )
    buffers = [files.read(one["uri"]) if "uri" in one else contents[28 + length :] for one in gltf["buffers"]]
    views, parts = gltf["bufferViews"], []
    for view in views:
        start = view.get("byteOffset", 0)
        parts.append(buffers[view["buffer"]][start : start + view["byteLength"]])
    for image in gltf.get("images", ()):
        if "uri" in image:
            image["bufferView"] = len(views)
            views.append({})
            parts.append(files.read(image.pop("uri")))
        image["mimeType"] = "image/png"
        parts[image["bufferView"]] = _pixels(parts[image["bufferView"]])
    binary = bytearray()
    for view, part in zip(views, parts):
        view.update(buffer=0, byteOffset=len(binary), byteLength=len(part))
        binary += part + bytes(-len(part) % 4)
    gltf["buffers"] = [{"byteLength": len(binary)}]
    text = json.dumps(gltf).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
