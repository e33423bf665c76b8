"""The bundle on Debian's Arm builds of Python, numpy and the file readers, under qemu-user."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edge_runtime.endpoint import Endpoint
from edge_runtime.flash.bundle import Service, archive, bundle_files
from server_runtime.process import server_process
from tests.data_files import cbor, impulse, wav
from tests.edge_runtime.pi import tool
from tests.servers import mosquitto

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SYSROOTS = Path(os.environ.get("FEWBYTES_SYSROOTS") or CACHE / "fewbytes" / "sysroots")
RUNTIMES = {
    "bookworm-arm64": "ai-edge-litert",
    "bookworm-armhf": "tflite-runtime",
    "trixie-arm64": "ai-edge-litert",
    "trixie-armhf": "numpy",
}


@pytest.fixture(scope="module")
def broker_url(exports, tmp_path_factory):
    with (
        mosquitto(tmp_path_factory.mktemp("broker")) as broker,
        server_process(exports.server, "--mqtt", broker.url),
    ):
        yield broker.url


@pytest.mark.parametrize("system", RUNTIMES)
def test_the_bundle_passes_its_self_test_and_classifies(exports, broker_url, tmp_path, system):
    root, is_64_bit = SYSROOTS / system, system.endswith("64")
    if not root.exists():
        pytest.skip("the Arm sysroots are missing; run .ci/arm-sysroots")
    qemu = [tool("qemu-aarch64" if is_64_bit else "qemu-arm"), "-L", root]
    qemu += ["-cpu", "cortex-a72" if is_64_bit else "cortex-a7"]
    bundle = archive(bundle_files(exports.device, Service(Endpoint(broker_url), system)))
    subprocess.run(["tar", "-xmf", "-", "-C", tmp_path], input=bundle, check=True)
    (tmp_path / "interpreter").symlink_to(root / "interpreter")
    Image.fromarray(exports.x[0]).convert("RGB").save(tmp_path / "one.png")
    np.save(tmp_path / "floats.npy", np.asfortranarray(exports.x, np.float32))

    def run(*arguments):
        command = [*qemu, root / "usr/bin/python3", "-I", tmp_path / "run.py", "--json", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env={})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    selftest = run("--self-test")
    assert selftest["runtime"] == RUNTIMES[system] and selftest["projection_us"] > 0
    labels = run("--spool=spool", exports.npy, "one.png", "floats.npy")["labels"]
    assert labels == exports.labels + exports.labels[:1] + exports.labels

    sound = exports.x[0].reshape(-1, 2).astype(np.int16)
    (tmp_path / "a.wav").write_bytes(wav(sound))
    (tmp_path / "a.cbor").write_bytes(cbor(impulse(sound, "xy")))
    (tmp_path / "a.txt").write_text("".join(f"12:00:01.5 -> x:{x}, y:{y}\n" for x, y in sound))
    code = (
        "import sys; sys.path.insert(0, 'lib'); from fewbytes.files.samples import *; "
        f"schema = Schema(shape={sound.shape}, window={len(sound)}, width=2); "
        "print([next(read_samples(File(f), schema))[0].tolist() for f in sys.argv[1:]])"
    )
    command = [*qemu, root / "usr/bin/python3", "-I", "-c", code, "a.wav", "a.cbor", "a.txt"]
    assert (
        json.loads(subprocess.check_output(command, cwd=tmp_path, env={})) == [sound.tolist()] * 3
    )
