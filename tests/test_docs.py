"""The README's and the tutorial's commands, run as a reader would type them."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from sklearn.datasets import load_digits

from edge_runtime.projector import load_projector
from server_runtime.process import server_process
from tests.data_files import written
from tests.toolchains import need
from train import load_fleet

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/tutorial.md"
OURS = re.compile(r"python -m ((?:train|export|edge_runtime|server_runtime|harness)[\w.]*)")
# A block after this comment names files or hosts that only the reader has.
NOT_RUN = "<!-- not run -->"


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    fenced = re.finditer(rf"({NOT_RUN}\s*)?^```{language}\n(.*?)^```", text, re.M | re.S)
    return [block[2] for block in fenced if not block[1]]


def commands(script):
    joined = re.sub(r"\\\n\s*|(?<=\|)\n\s*", " ", script)
    return [
        bare for line in joined.splitlines() if (bare := re.sub(r"(^|\s)#.*", "", line).strip())
    ]


class Terminal(ExitStack):
    """Runs commands in the current folder: on loopback's free ports, and training briefly."""

    url = None

    def serve(self, command):
        words = shlex.split(re.sub(r"--listen (\w+)://\S+", r"--listen \1://127.0.0.1:0", command))
        options = [word for word in words[3:] if word != "&"]
        model = "fleet/server"
        if "--model" in options:
            model = options.pop(at := options.index("--model") + 1)
            del options[at - 1]
        self.close()
        self.url = self.enter_context(server_process(model, *options)).url

    def run(self, command):
        if re.match(r"python -m server_runtime( |$)", command):
            return self.serve(command)
        command = re.sub(r"-m train(\.add_device)?(?= |$)", r"\g<0> --effort quick", command)
        if "-m edge_runtime.flash" in command:
            command, count = re.subn(r"\S+@\S+|/media/\S+", "bootfs", command)
            assert count == 1, f"{command} has no target that a folder can stand in for"
        else:
            command = re.sub(r"--server \S+", "", command)
            command = re.sub(r"-m edge_runtime(\.gateway)?", rf"\g<0> --server {self.url}", command)
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    """In a folder with the tutorial's recordings and a Pi's card."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("FEWBYTES_MIRROR", tmp_path.as_uri())  # so that nothing is downloaded
    for name in ("config.txt", "cmdline.txt", "bcm2711-rpi-4-b.dtb"):
        written(tmp_path / "bootfs" / name, "console=tty1\n")
    (script,) = blocks(TUTORIAL, "python")
    exec(script, {})
    with Terminal() as terminal:
        yield terminal


def test_the_tutorial(terminal):
    need("cmake", "arm-none-eabi-gcc", "qemu-system-arm", "openssl")
    said = {}
    for command in commands("".join(blocks(TUTORIAL, "sh"))):
        done = terminal.run(command)
        if module := OURS.search(command):
            said[module[1]] = done
    assert blocks(TUTORIAL, "text")[1] in said["train"].stderr
    assert (
        said["edge_runtime"].stdout == said["edge_runtime.gateway"].stdout == "open\nstop\nclose\n"
    )
    assert Path("fleet/report.html").exists() and Path("bootfs/fewbytes/bundle.tar").exists()


def test_the_readme(terminal):
    typed = commands("".join(blocks(ROOT / "README.md", "sh")))
    typed = [command for command in typed if OURS.search(command) or "python -c" in command]
    assert typed
    for command in typed:
        terminal.run(command.replace(".venv/bin/python", "python"))


def test_a_newcomers_first_command_trains_with_the_default_search(tmp_path):
    command = [sys.executable, "-m", "export.device", "--d", "6", "--json"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "a demo fleet is trained first" in done.stderr, done.stderr
    assert json.loads(done.stdout)["error_percent"] < 3.5
    fleet = load_fleet(tmp_path / "fleet")
    assert fleet.training["effort"] == "normal" and fleet.training["recipe"]["neighbours"]
    assert fleet.profile("d10").metrics.error_percent < 2.5
    assert (
        load_projector(tmp_path / "fleet/device/d6").encoder.tag == fleet.profile("d6").encoder.tag
    )


def test_the_references_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks(ROOT / "docs/reference.md", "python"):
        exec(example, names)
    x, y = load_digits(return_X_y=True)
    assert names["pipeline"].score(x[1000:], y[1000:]) > 0.85
    assert names["baselines"] and len(names["answers"]) == 2
    assert Path("fleet/device/d6/device.json").exists() and Path("report.html").exists()


@cache
def options_of(module):
    command = [sys.executable, "-m", module, "--help"]
    return set(re.findall(r"--[\w-]+", subprocess.check_output(command, text=True, cwd=ROOT)))


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda p: p.name,
)
def test_a_page_names_only_options_and_files_that_exist(page):
    text = re.sub(r"\\\n", " ", page.read_text(encoding="utf-8"))
    for module, arguments in re.findall(rf"{OURS.pattern}([^`|&;#\n]*)", text):
        assert set(re.findall(r"(?<= )--[\w-]+", arguments)) <= options_of(module.rstrip("."))
    for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{link}#{anchor}"
