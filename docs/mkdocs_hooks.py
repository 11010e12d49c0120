"""Brings the files from outside docs/ into the site, and points the links between them at their new places."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent


def on_files(files, config):
    examples = {f"examples/{path.name}": path for path in (ROOT / "examples").glob("*.py")}
    others = {"index.md": ROOT / "README.md", "CHANGELOG.md": ROOT / "CHANGELOG.md", "LICENSE": ROOT / "LICENSE"}
    for name, path in {**others, **examples}.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown)
