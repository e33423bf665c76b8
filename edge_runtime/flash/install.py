"""Runs on the Pi, as root: makes the bundle around this file the running release.

Needs the standard library only. Nothing that the old release uses changes before the last step.
"""

import compileall
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LITERT = "ai-edge-litert==2.4.1"
TFLITE_RUNTIME = "tflite-runtime==2.14.0"
# The module and Debian's package of each library that reads files. Debian has none for workbooks
# and Parquet, so a Pi takes such tables as CSV.
DEBIAN = {
    "pillow": ("PIL", "python3-pil"),
    **{name: (name, f"python3-{name}") for name in ("soundfile", "cbor2", "scipy")},
}
SERVICE = "fewbytes-edge.service"
STEPS = {
    "packages": "install numpy, and what reads the model's kind of file, with apt-get if missing",
    "release": "copy the bundle to a new folder in /opt/fewbytes/releases, secrets for root only",
    "interpreter": "install a TFLite interpreter with pip, if this system has one; else use numpy",
    "self-test": "run the self-test and print its timing",
    "server": "ask the server, if it is in reach, whether it accepts this device and its weights",
    "switch": f"point /opt/fewbytes/current at it and restart {SERVICE}; undo that if it fails",
}
ROOT = Path(os.environ.get("DESTDIR", "/"))
HOME = ROOT / "opt/fewbytes"
CURRENT = HOME / "current"
UNIT = ROOT / "etc/systemd/system" / SERVICE
_UNREACHABLE = 75
_SETTLE_S = 2  # less than the unit's RestartSec, so that a service that has died is seen dead


class Failure(Exception):
    pass


def interpreter_for(is_64_bit: bool, machine: str, python: tuple[int, ...]) -> "str | None":
    """The wheel for this system. The kernel may have 64 bits where the programs have 32."""
    if is_64_bit:
        return LITERT
    return TFLITE_RUNTIME if python == (3, 11) and machine != "armv6l" else None


def _step(name: str) -> None:
    print(f"[{list(STEPS).index(name) + 1}/{len(STEPS)}] {STEPS[name]}", file=sys.stderr)


def _status(*command: "str | Path") -> int:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    return subprocess.run(command, stdin=subprocess.DEVNULL, env=environment).returncode


def _run(*command: "str | Path") -> None:
    if status := _status(*command):
        raise Failure(f"{' '.join(map(str, command))} ended with status {status}")


def _require_modules(packages: dict[str, str]) -> None:
    """Install the Debian package of each module that is missing."""
    probe = "import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))"
    if missing := [p for module, p in packages.items() if _status("python3", "-c", probe, module)]:
        apt = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300")
        _status("dpkg", "--configure", "-a")  # the power may have failed during the last attempt
        _status(*apt, "update")
        _run(*apt, "install", "--no-install-recommends", *missing)


def _copy(bundle: Path, release: Path) -> None:
    for path in sorted(bundle.rglob("*")):
        copy = release / path.relative_to(bundle)
        if path.is_dir():
            copy.mkdir(0o700 if path.name == "private" else 0o755)
        else:
            copy.touch(0o600 if path.parent.name == "private" else 0o644)
            shutil.copyfile(path, copy)
    compileall.compile_dir(release / "lib", quiet=1)  # the service may not write there
    release.chmod(0o755)


def _link_interpreter(release: Path, requirement: str) -> None:
    """Releases share an interpreter's folder, which never changes once it is whole."""
    folder = HOME / "interpreters" / f"{requirement}-{sys.implementation.cache_tag}"
    if not folder.exists():
        _require_modules({"pip": "python3-pip"})
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        options = ("--quiet", "--root-user-action=ignore", "--no-deps", "--only-binary=:all:")
        _run("python3", "-m", "pip", "install", *options, "--target", partial, requirement)
        partial.rename(folder)
    (release / "interpreter").symlink_to(folder)


def _add_interpreter(release: Path) -> None:
    asked = json.loads((release / "settings.json").read_bytes())["runtime"]
    wheel = interpreter_for(sys.maxsize > 2**32, platform.machine(), sys.version_info[:2])
    if asked != "auto":
        wheel = next((w for w in (LITERT, TFLITE_RUNTIME) if w.startswith(asked)), None)
    try:
        if wheel:
            _link_interpreter(release, wheel)
    except Failure:
        if asked != "auto":
            raise
        remark = f"{wheel} did not install, so numpy will project, to the same bytes."
        print(remark, file=sys.stderr)


def _check_server(release: Path) -> None:
    """A server that is down stops nothing, unless the running release shows that it is not."""
    status = _status("python3", release / "run.py", "--check")
    if status not in (0, _UNREACHABLE):
        raise Failure("the server does not accept this device")
    if status and CURRENT.exists() and not _status("python3", CURRENT / "run.py", "--check"):
        raise Failure("the running release reaches its server and the new one does not")


def with_known_groups(unit: str) -> str:
    """systemd does not start a service that is to be in a group which does not exist."""
    import grp

    known = {group.gr_name for group in grp.getgrall()}
    return re.sub(
        r"(?m)(?<=^SupplementaryGroups=).*",
        lambda names: " ".join(name for name in names[0].split() if name in known),
        unit,
    )


def _activate(release: Path) -> None:
    UNIT.parent.mkdir(parents=True, exist_ok=True)
    link, unit = HOME / "next", UNIT.with_suffix(".next")
    link.unlink(missing_ok=True)
    link.symlink_to(release.relative_to(HOME))
    unit.write_text(with_known_groups((release / SERVICE).read_text()))
    _status("sync", "--file-system", release)
    unit.replace(UNIT)
    link.replace(CURRENT)
    _run("systemctl", "daemon-reload")
    _run("systemctl", "--quiet", "enable", SERVICE)
    _run("systemctl", "restart", SERVICE)  # returns once the runtime says that it is ready


def _switch(release: Path) -> None:
    previous = HOME / CURRENT.readlink() if CURRENT.exists() else None
    for number in (signal.SIGHUP, signal.SIGINT):  # a lost ssh link must not stop this half-way
        signal.signal(number, signal.SIG_IGN)
    try:
        _activate(release)
        time.sleep(_SETTLE_S)
        if _status("systemctl", "--quiet", "is-active", SERVICE):
            raise Failure("the service stopped as soon as it had started")
    except BaseException:
        _status("journalctl", "--no-pager", "--lines=10", "--output=cat", "--unit", SERVICE)
        if previous:
            _activate(previous)
        else:
            _status("systemctl", "--quiet", "disable", "--now", SERVICE)
            UNIT.unlink(missing_ok=True)
            CURRENT.unlink(missing_ok=True)
        raise


def _install(bundle: Path, release: Path) -> None:
    _step("packages")
    needed = json.loads((bundle / "settings.json").read_bytes())["libraries"]
    _require_modules({"numpy": "python3-numpy"} | dict(filter(None, map(DEBIAN.get, needed))))
    _step("release")
    _copy(bundle, release)
    _step("interpreter")
    _add_interpreter(release)
    _step("self-test")
    if _status("python3", release / "run.py", "--self-test"):
        raise Failure("the self-test failed")
    _step("server")
    _check_server(release)
    _step("switch")
    _switch(release)


def main() -> None:
    import fcntl  # flashing imports this module, on Windows too

    if sys.version_info < (3, 11):  # noqa: UP036
        raise Failure("this system's Python is older than 3.11, which came with Bookworm")
    os.umask(0o022)
    releases = HOME / "releases"
    releases.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(releases, os.O_RDONLY), fcntl.LOCK_EX)  # held until this process ends
    try:
        name = time.strftime("%Y%m%d-%H%M%S-")
        _install(Path(__file__).resolve().parent, Path(tempfile.mkdtemp(prefix=name, dir=releases)))
        shutil.rmtree(HOME / "incoming", ignore_errors=True)  # what a first boot left to install
    finally:
        for release in releases.iterdir():
            if release.resolve() != CURRENT.resolve():
                shutil.rmtree(release)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as error:
        kept = "the old release is kept" if CURRENT.exists() else "no service was set up"
        sys.exit(f"The installation failed, as {error}; {kept}.")
