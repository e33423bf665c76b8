"""The --max-flash of training holds for the compiled constants of every target."""

import pytest

from benchmarks.kernels import cores
from benchmarks.synthetic import encoder_for, noise_windows, random_encoder
from export.device import export_device
from export.device.kernels import plan_kernel
from export.device.targets import TARGETS
from fewbytes.errors import UserError
from tests.toolchains import USUAL_CORES, check_projection, compiled_constant_bytes, fleet_of
from train.model.sizes import flash_bytes
from train.scaling import choose_preparation


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("shape", "spectrum"), [((125, 3), False), ((99,), True)])
def test_the_compiled_constants_fit_the_tightest_limit(target, shape, spectrum, tmp_path):
    encoder = encoder_for(choose_preparation(noise_windows(shape, "int16"), spectrum), 19)
    limit = flash_bytes(encoder.preparation, encoder.d)
    report = export_device(fleet_of(encoder, max_flash=limit), "d19", tmp_path, target=target)
    core = cores.CORES[USUAL_CORES[target]]
    compiled = compiled_constant_bytes(tmp_path / "src/fewbytes_d19.c", core)
    tables = encoder.preparation.costs_on(TARGETS[target].core).flash_bytes
    spared = encoder.preparation.flash_bytes - tables  # some cores need a table less
    assert encoder.projection.weights.size < compiled <= report["flash_bytes"] == limit - spared
    assert spared >= 0


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "portable"])
@pytest.mark.parametrize(("m", "d"), [(3, 2), (47, 23)])
def test_a_kernel_without_padding_gives_the_same_bytes(target, m, d, tmp_path):
    encoder = random_encoder(m, d)
    options = {"target": target, "core": USUAL_CORES[target], "max_flash": d * (m + 8)}
    check_projection(encoder, tmp_path, **options)


def test_a_limit_with_room_costs_no_speed():
    encoder, target = random_encoder(1020, 6), TARGETS["cortex-m0"]
    limits = [None, 6 * 2056, 6 * 2056 - 1, 6 * 1028]
    kernels = [plan_kernel(encoder, target, limit) for limit in limits]
    assert [kernel.method.weight_bytes for kernel in kernels] == [2, 2, 2, 1]
    assert [kernel.tail.shape[1] for kernel in kernels] == [0, 0, 12, 0]


def test_a_limit_that_nothing_meets_is_refused(tmp_path):
    fleet = fleet_of(random_encoder(64, 6), max_flash=431)
    with pytest.raises(UserError, match="needs 432 bytes of flash, over its --max-flash 431"):
        export_device(fleet, "d6", tmp_path / "out")
    assert not list(tmp_path.iterdir())
