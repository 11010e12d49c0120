"""Links into a site-packages folder what the isaac_maskppo there requires, from this Python's own, and no more."""

import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

target = Path(sys.argv[1])
(ours,) = metadata.distributions(name="isaac_maskppo", path=[str(target)])
waiting = [(ours, "")]
seen = set()
for package, extra in waiting:
    for needed in map(Requirement, package.requires or ()):
        if needed.marker is None or needed.marker.evaluate({"extra": extra}):
            new = {(needed.name, one) for one in ("", *needed.extras)} - seen
            waiting += [(metadata.distribution(name), one) for name, one in new]
            seen |= new
    for top in {file.parts[0] for file in package.files}:
        if not (target / top).exists():
            (target / top).symlink_to(package.locate_file(top))
