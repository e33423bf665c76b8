"""Puts a bundle and a first-boot hook on a Pi's boot partition, beside what Imager wrote there."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from edge_runtime.flash.bundle import HERE
from fewbytes.errors import UserError
from fewbytes.storage import staged_file

_MOUNT = "/boot/firmware"  # on the Pi
_SCRIPT = "fewbytes/first-boot.sh"
# Imager's script is cut, at boot, before its first line that has "rm" and then its own name.
_FIRSTRUN_HOOK = f'sh "$(dirname "$0")/{_SCRIPT}" || true'
_FIRSTRUN = """\
#!/bin/sh
sed -i 's| systemd\\.run=[^ ]*||; s| systemd\\.run_[^ ]*||g; s| systemd\\.unit=kernel[^ ]*||' \\
    "$(dirname "$0")/cmdline.txt"
rm -f "$0"
exit 0
"""
_KERNEL_OPTIONS = (
    f"systemd.run={_MOUNT}/firstrun.sh systemd.run_success_action=reboot "
    "systemd.unit=kernel-command-line.target"
)
# bootcmd, unlike runcmd, comes before any login, so that no user meets the token.
_BOOTCMD = f"if test -f {_MOUNT}/{_SCRIPT}; then sh {_MOUNT}/{_SCRIPT} now; fi"


def require_boot_partition(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder, and nothing is ever written to a raw device or an image; "
            "write the card with Raspberry Pi Imager, and give its mounted boot partition."
        )
    for pattern in ("config.txt", "cmdline.txt", "bcm27*.dtb"):
        if not any(folder.glob(pattern)):
            raise UserError(
                f"{folder} has no {pattern}, so it is not a Raspberry Pi's boot partition; "
                "give the folder where the card's bootfs is mounted."
            )


def _read(path: Path) -> str:
    """Bytes that are not UTF-8 come through unchanged."""
    return path.read_text("utf-8-sig", "surrogateescape")


def _with_bootcmd(path: Path) -> str:
    text = _read(path).lstrip() or "#cloud-config"
    try:
        config: Any = yaml.safe_load(text) or {}
        commands = [*(config.get("bootcmd") or [])]
    except (yaml.YAMLError, AttributeError, TypeError):
        config = None
    if not text.startswith("#cloud-config") or config is None:
        raise UserError(
            f"{path} is not valid YAML under a #cloud-config line, so the hook cannot be merged "
            "into it; mend it, or install over ssh."
        )
    if _BOOTCMD in commands:
        return text
    merged = {**config, "bootcmd": [*commands, _BOOTCMD]}
    # The user's own text and comments are kept wherever adding to the end has the right meaning.
    appended = text.removesuffix("\n") + f"\nbootcmd:\n- {_BOOTCMD}\n"
    with suppress(yaml.YAMLError):
        if "bootcmd" not in config and yaml.safe_load(appended) == merged:
            return appended
    return f"#cloud-config\n{yaml.safe_dump(merged, sort_keys=False)}"


def _with_firstrun_hook(script: str) -> str:
    shebang, _, rest = script.partition("\n")
    return script if _FIRSTRUN_HOOK in rest else f"{shebang}\n{_FIRSTRUN_HOOK}\n{rest}"


def _hook(folder: Path) -> dict[str, str]:
    cmdline, firstrun = _read(folder / "cmdline.txt").strip(), folder / "firstrun.sh"
    runs = [word for word in cmdline.split() if word.startswith("systemd.run=")]
    if firstrun.exists() and any(word.endswith("/firstrun.sh") for word in runs):
        return {firstrun.name: _with_firstrun_hook(_read(firstrun))}
    if (folder / "user-data").exists() and (folder / "meta-data").exists():
        return {"user-data": _with_bootcmd(folder / "user-data")}
    script = _with_firstrun_hook(_FIRSTRUN)
    if runs or "\n" in cmdline or (firstrun.exists() and _read(firstrun) != script):
        raise UserError(
            f"cmdline.txt and firstrun.sh in {folder} are not as Raspberry Pi Imager leaves them, "
            "so the hook cannot be merged safely; write the card again, or install over ssh."
        )
    return {firstrun.name: script, "cmdline.txt": f"{cmdline} {_KERNEL_OPTIONS}\n"}


def boot_files(folder: Path, bundle: bytes) -> dict[str, bytes]:
    """The files to write, in an order that leaves the card bootable after each."""
    require_boot_partition(folder)
    texts = {_SCRIPT: _read(HERE / "first-boot.sh"), **_hook(folder)}
    encoded = {name: text.encode("utf-8", "surrogateescape") for name, text in texts.items()}
    return {"fewbytes/bundle.tar": bundle, **encoded}


def write_boot_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        with staged_file(folder / name, 0o700) as file:
            file.write(content)
