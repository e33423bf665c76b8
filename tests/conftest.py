import fcntl
import gc
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Collecting after every 700 new objects goes through all of torch's and SciPy's again and again.
gc.set_threshold(20_000)

# The files that take longest start first, so that no worker is left alone with one at the end.
LONGEST = [
    "test_docs.py",
    "train/test_split.py",
    "train/test_fitting.py",
    "train/test_classifiers.py",
    "edge_runtime/test_arm.py",
    "train/test_front_ends.py",
    "export/test_front_ends.py",
    "train/test_baselines.py",
    "export/test_kernels.py",
    "parity/test_device.py",
    "test_install.py",
    "export/test_trigger.py",
]


def pytest_addoption(parser):
    parser.addoption("--fleet", type=Path, help="run the parity tests against this fleet")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a missing tool is a fault of the set-up, so only GPU tests may skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def digits_fleet_dir(tmp_path_factory):
    """Profiles d4, d6 and d16b3, really trained. Shared by all tests: copy it to write in it."""
    from train.data.loading import load_dataset
    from train.store import save_fleet
    from train.training import fit

    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = shared / "digits" / "fleet"
    folder.parent.mkdir(exist_ok=True)
    with (shared / "digits.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the first worker to get here trains for all
        if not folder.exists():
            save_fleet(fit(load_dataset(), d=(4, 6, 16), bits=(8, 8, 3), effort="quick"), folder)
    return folder


@pytest.fixture(scope="session")
def digits_fleet(digits_fleet_dir):
    from train.store import load_fleet

    return load_fleet(digits_fleet_dir)


@pytest.fixture(scope="session")
def parity_fleet(request):
    """The fleet that --fleet names, or else the digits."""
    from train.store import load_fleet

    folder = request.config.getoption("--fleet")
    return load_fleet(folder) if folder else request.getfixturevalue("digits_fleet")


@pytest.fixture
def brief_trials(monkeypatch):
    """A quick search of 15 steps a trial, for tests that do not judge what it chooses."""
    from train.fitting import validation
    from train.fitting.schedule import mlp_schedule

    monkeypatch.setitem(validation._TRIAL_STEPS, "quick", 15)
    monkeypatch.setattr(validation, "mlp_schedule", lambda *of: replace(mlp_schedule(*of), steps=0))
