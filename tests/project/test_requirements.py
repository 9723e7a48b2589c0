"""requirements.txt is installed into ComfyUI's Python, where it must replace nothing."""

import ast
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support.paths import REPOSITORY_ROOT

# The oldest versions in a ComfyUI that the nodes were run on.
OLDEST_HOST_VERSIONS = {"transformers": "4.51.3"}
HOST_MODULES = {"comfy", "comfy_api", "comfy_execution", "folder_paths", "nodes", "server"}
# transformers requires the hub client. Only the command imports tyro, and only a HEIC file pillow-heif.
UNLISTED_PACKAGES = {"huggingface-hub", "pillow-heif", "tyro"}


def parse_requirements(lines):
    parsed = (Requirement(line) for line in lines if line.strip() and not line.startswith("#"))
    return {canonicalize_name(requirement.name): requirement for requirement in parsed}


NODE_REQUIREMENTS = parse_requirements((REPOSITORY_ROOT / "requirements.txt").read_text().splitlines())
PROJECT_REQUIREMENTS = parse_requirements(
    tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
)


@pytest.fixture(scope="module")
def host_requirements():
    return parse_requirements((COMFYUI_DIRECTORY / "requirements.txt").read_text().splitlines())


def list_imported_packages(*directory_names):
    modules = set()
    for path in (path for name in directory_names for path in (REPOSITORY_ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= sys.stdlib_module_names | HOST_MODULES | {"training", "unislider_core"}
    modules |= {"torchmetrics"}  # the LPIPS distance reads a data file of it
    modules |= {"pyvips-binary"}  # pyvips loads libvips from it
    return {"pillow" if module == "PIL" else canonicalize_name(module) for module in modules}


def test_requirements_have_no_upper_bounds():
    requirements = [*NODE_REQUIREMENTS.values(), *PROJECT_REQUIREMENTS.values()]
    assert {specifier.operator for item in requirements for specifier in item.specifier} == {">=", "!="}


def test_node_requirements_accept_the_oldest_host(host_requirements):
    shared_names = NODE_REQUIREMENTS.keys() & host_requirements.keys() - {"pillow"}  # TIFF output needs 11
    assert shared_names == OLDEST_HOST_VERSIONS.keys()
    assert all(OLDEST_HOST_VERSIONS[name] in NODE_REQUIREMENTS[name].specifier for name in shared_names)


@pytest.mark.parametrize("requirements", [NODE_REQUIREMENTS, PROJECT_REQUIREMENTS], ids=["nodes", "project"])
def test_tested_versions_satisfy_the_requirements(requirements):
    versions = {name: metadata.version(name) for name in requirements}
    assert {name: version for name, version in versions.items() if version not in requirements[name].specifier} == {}


def test_project_accepts_no_version_that_the_nodes_reject():
    def get_lower_bound(requirement):
        return max(Version(specifier.version) for specifier in requirement.specifier if specifier.operator == ">=")

    for name, requirement in NODE_REQUIREMENTS.items():
        assert get_lower_bound(PROJECT_REQUIREMENTS[name]) >= get_lower_bound(requirement), name


def test_diffusers_bound_admits_a_release_that_works_with_transformers_4():
    assert "0.37.0" in NODE_REQUIREMENTS["diffusers"].specifier  # 0.40 needs huggingface-hub 1, which it rejects


def test_transformers_is_resolved_before_and_after_diffusers():
    """pip resolves in file order. ComfyUI-Manager installs line by line, and dreamsim requires transformers."""
    names = list(NODE_REQUIREMENTS)
    assert names.index("transformers") < names.index("diffusers") < names.index("dreamsim")
    assert "transformers" in metadata.requires("dreamsim")


@pytest.mark.parametrize("requirements", [NODE_REQUIREMENTS, PROJECT_REQUIREMENTS])
def test_dreamsim_release_without_a_wheel_is_excluded(requirements):
    assert list(requirements["dreamsim"].specifier.filter(["0.2.0", "0.2.1"])) == ["0.2.0"]


def test_node_requirements_are_the_imports_that_comfyui_lacks(host_requirements):
    imported = list_imported_packages("nodes", "unislider_core") - UNLISTED_PACKAGES
    assert imported - host_requirements.keys() == NODE_REQUIREMENTS.keys() - host_requirements.keys()


def test_project_dependencies_are_the_imports_of_the_command_and_the_trainer():
    imported = list_imported_packages("unislider_core", "training") - {"piq", "pyiqa"}  # these are extras
    assert imported | {"tensorboard"} == PROJECT_REQUIREMENTS.keys()  # torch.utils.tensorboard imports it
