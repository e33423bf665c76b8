"""The main job, from an installed copy and away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from tests.toolchains import call, need

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree's sources."""
    need("git")
    folder = tmp_path_factory.mktemp("source") / "fewbytes"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "fleet", "*.egg-info")
    shutil.copytree(ROOT, folder, ignore=ignored)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]):
        call(*git, *arguments, cwd=folder)
    return folder


def install(requirement, folder):
    """A new environment that borrows this one's dependencies, but not its editable fewbytes."""
    venv.create(folder)
    python = folder / "bin/python"
    (packages,) = folder.glob("lib/*/site-packages")
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation")
    call(*pip, "--no-index", "--target", packages, requirement)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python, packages


def installed_files(packages):
    """Without bytecode and pip's own notes, which name the place and the source."""
    files = (path for path in packages.rglob("*") if path.is_file() and path.suffix != ".pyc")
    notes = ("RECORD", "direct_url.json")
    return {p.relative_to(packages): p.read_bytes() for p in files if p.name not in notes}


def test_git_and_a_wheel_install_the_same_files_and_the_main_job_runs(repository, tmp_path):
    _, from_git = install(f"git+{repository.as_uri()}", tmp_path / "git")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
    python, packages = install(*tmp_path.glob("*.whl"), tmp_path / "env")
    assert installed_files(packages) == installed_files(from_git)
    for package in ("export", "edge_runtime"):  # templates, scripts and units
        shipped = {p.relative_to(repository) for p in (repository / package).rglob("*")}
        assert not [path for path in shipped if not (packages / path).exists()]

    def run(*arguments):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        done = subprocess.run(
            [python, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "import train; print(train.__file__)").startswith(str(packages))
    y = np.arange(200) % 2
    x = np.random.default_rng(0).normal(size=(200, 12)) + 3 * y[:, None]
    np.savez(tmp_path / "data.npz", x=x, y=np.array(["idle", "running"])[y])
    run("-m", "train", "--data", "data.npz", "--d", "6", "--effort", "quick")
    run("-m", "export.device", "--d", "6")
    run("-m", "export.server")
    (profile,) = json.loads(run("-m", "harness", "--json"))["profiles"]
    assert (profile["test_samples"], profile["error_percent"]) == (50, 0)
