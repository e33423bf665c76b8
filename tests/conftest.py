import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fleet", type=Path, help="run the parity tests against this fleet")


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

    folder = tmp_path_factory.mktemp("digits") / "fleet"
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
