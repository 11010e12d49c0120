"""A trainer that is older than we support is refused by its version."""

import pytest

from isaac_maskppo import UserError
from isaac_maskppo.policies.formats import open_policy
from isaac_maskppo.sources.environments.isaac_lab import make_isaac_lab
from isaac_maskppo.utils.importing import check_version


@pytest.fixture
def install(tmp_path, monkeypatch):
    def only_its_metadata(name, version):
        folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return only_its_metadata


@pytest.mark.parametrize("version", ["3.1.2", "4.0.1", "5.4.2"])
def test_an_older_rsl_rl_is_refused(install, version):
    install("rsl-rl-lib", version)
    with pytest.raises(UserError, match=f"rsl-rl-lib {version} is older than 5.5"):
        open_policy("rsl_rl:model_0.pt")


def test_an_older_isaac_lab_is_refused(install):
    install("isaaclab", "2.3.0")
    with pytest.raises(UserError, match=r"isaaclab 2\.3\.0 is older than 3\.0"):
        make_isaac_lab("Isaac-Cartpole-Camera-Direct", 1)


@pytest.mark.parametrize("version", ["3.0.0b1", "3.0.0", "10.0"])
def test_a_supported_version_passes(install, version):
    install("isaaclab", version)
    assert check_version("isaaclab") is None
