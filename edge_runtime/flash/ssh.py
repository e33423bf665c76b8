"""Installs a bundle on a running Pi, through the user's own ssh."""

import secrets
import shlex
import subprocess
import sys
from collections.abc import Sequence

from fewbytes.errors import UserError

_SSH_FAILED = 255


def ssh_commands(host: str, ssh: Sequence[str]) -> tuple[list[str], list[str]]:
    """One command that takes the bundle on stdin, and one that installs it and clears up."""
    folder = f".fewbytes-{secrets.token_hex(4)}"  # in the user's home
    upload = f"mkdir -m 700 {folder} && tar -xmf - -C {folder} || {{ rm -rf {folder}; exit 1; }}"
    install = (
        f'trap "rm -rf {folder}" EXIT; trap "exit 1" HUP INT TERM PIPE; '
        f"sudo python3 {folder}/install.py"
    )
    terminal = ["-t"] if sys.stdin and sys.stdin.isatty() else []  # sudo may ask for a password
    return (
        [*ssh, "--", host, shlex.join(["sh", "-c", upload])],
        [*ssh, *terminal, "--", host, shlex.join(["sh", "-c", install])],
    )


def install_over_ssh(bundle: bytes, host: str, ssh: Sequence[str]) -> None:
    upload, install = ssh_commands(host, ssh)
    status = subprocess.run(upload, input=bundle).returncode or subprocess.run(install).returncode
    if status == _SSH_FAILED:
        raise UserError(f"ssh did not get through to {host}; check that you can log in there.")
    if status:
        raise UserError(
            f"The installation on {host} failed for the reason above; mend that and run this again."
        )
