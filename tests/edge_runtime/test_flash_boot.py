"""Flashing a boot partition, and then playing the Pi's first boot."""

import grp
import os
import re
import subprocess

import pytest
import yaml

from edge_runtime.flash.boot import boot_files, write_boot_files
from edge_runtime.flash.bundle import HERE
from edge_runtime.flash.install import SERVICE, with_known_groups
from fewbytes.errors import UserError
from tests.edge_runtime.conftest import url_of
from tests.edge_runtime.pi import flash, snapshot, tool

CMDLINE = "console=tty1 root=PARTUUID=0a1b2c3d-02 rootwait cfg80211.ieee80211_regdom=GB"
HOOK = "systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
IMAGER_BOOKWORM = {
    "cmdline.txt": f"{CMDLINE} systemd.run=/boot/firstrun.sh {HOOK}",
    "firstrun.sh": '#!/bin/bash\n\nset +e\necho door > "$DESTDIR/hostname"\nrm -f "$0"\nexit 0\n',
}
USER_DATA = """\
#cloud-config
hostname: door  # the side one
users:
- name: zoë
  passwd: "$5$salt$hash"
  lock_passwd: false
runcmd:
  - [rfkill, unblock, wifi]
"""
IMAGER_TRIXIE = {"user-data": USER_DATA, "meta-data": "instance-id: test\n"}


def card(folder, files):
    folder.mkdir(parents=True)
    for name, text in {"config.txt": "", "cmdline.txt": CMDLINE + "\n", **files}.items():
        (folder / name).write_bytes(text.encode())
    (folder / "bcm2711-rpi-4-b.dtb").touch()
    return folder


@pytest.mark.parametrize(
    "files", [{}, IMAGER_BOOKWORM, IMAGER_TRIXIE], ids=["plain", "Bookworm", "Trixie"]
)
def test_the_first_boot_ends_in_a_running_service(pi, exports, server_url, tmp_path, files):
    boot = card(pi.root / "boot/firmware", files)
    (tmp_path / "token").write_text("hush-hush")
    done = flash(exports.device, server_url, "--token-file", tmp_path / "token", boot)
    assert done.returncode == 0, done.stderr
    if "user-data" in files:
        [command] = yaml.safe_load((boot / "user-data").read_text())["bootcmd"]
        for _ in range(2):  # cloud-init runs it at every boot
            pi.run("sh", "-c", command.replace("/boot/firmware", str(boot)))
    else:
        assert re.search(rf"systemd.run=\S+/firstrun.sh {HOOK}", (boot / "cmdline.txt").read_text())
        pi.run(boot / "firstrun.sh")
        assert not pi.exposed("hush-hush") and not (boot / "firstrun.sh").exists()
        [unit] = (pi.root / "etc/systemd/system/multi-user.target.wants").iterdir()
        pi.run("systemctl", "start", unit.name)  # the boot after that
    if "firstrun.sh" in files:
        assert (pi.root / "hostname").read_text() == "door\n"
    else:
        assert (boot / "cmdline.txt").read_text() == CMDLINE + "\n"
    assert pi.classify(exports.npy, len(exports.x)) == exports.labels
    assert not (boot / "fewbytes").exists() and not (pi.root / "opt/fewbytes/incoming").exists()
    assert (pi.current / "private/token").read_text() == "hush-hush" and not pi.exposed("hush-hush")


@pytest.mark.parametrize(
    "text",
    [
        USER_DATA,
        "\ufeff" + USER_DATA.replace("\n", "\r\n").rstrip(),
        USER_DATA + "bootcmd:\n    - [echo, first]\n",
        USER_DATA + "final_message: |+\n  done\n\n",
        USER_DATA + "...\n",
        "#cloud-config\n{hostname: door}",
        "#cloud-config\n# nothing yet\n",
        "",
    ],
)
def test_cloud_init_accepts_the_merged_user_data(tmp_path, text):
    boot = card(tmp_path / "boot", {**IMAGER_TRIXIE, "user-data": text})
    write_boot_files(boot, boot_files(boot, b""))
    merged, before = yaml.safe_load((boot / "user-data").read_bytes()), yaml.safe_load(text) or {}
    assert merged == {**before, "bootcmd": [*before.get("bootcmd", []), merged["bootcmd"][-1]]}
    # With no network, since some versions look for a cloud's metadata service even for this.
    offline = [tool("unshare"), "--net", "--map-root-user"]
    if subprocess.run([*offline, "true"]).returncode:
        pytest.skip("this system does not allow network namespaces")
    command = [*offline, tool("cloud-init"), "schema", "--config-file", boot / "user-data"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Valid" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("files", [{}, IMAGER_BOOKWORM, IMAGER_TRIXIE])
def test_imagers_lines_stay_and_a_second_run_adds_none(tmp_path, files):
    boot = card(tmp_path / "boot", files)
    write_boot_files(boot, boot_files(boot, b"bundle"))
    once = snapshot(boot)
    for name, text in files.items():
        merged = iter((boot / name).read_text().splitlines())
        assert all(line in merged for line in text.splitlines())
    write_boot_files(boot, boot_files(boot, b"bundle"))
    assert snapshot(boot) == once


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({**IMAGER_TRIXIE, "user-data": "#!/bin/sh\necho hello\n"}, "#cloud-config line"),
        ({**IMAGER_TRIXIE, "user-data": "#cloud-config\na: [\n"}, "not valid YAML"),
        ({"cmdline.txt": f"{CMDLINE} systemd.run=/boot/mine.sh"}, "cannot be merged safely"),
        ({"firstrun.sh": "#!/bin/sh\necho switched off\n"}, "cannot be merged safely"),
    ],
)
def test_refuses_what_it_cannot_merge(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        boot_files(card(tmp_path / "boot", files), b"")


def test_refuses_other_folders_images_and_special_files(exports, closed_port, tmp_path):
    (card(tmp_path / "other", {}) / "bcm2711-rpi-4-b.dtb").unlink()
    (tmp_path / "card.img").write_bytes(b"image")
    os.mkfifo(tmp_path / "device")
    before = snapshot(tmp_path)
    for name, cause in {
        "other": "not a Raspberry Pi's boot partition",
        "card.img": "nothing is ever written to a raw device",
        "device": "nothing is ever written to a raw device",
        "absent": "no such folder",
    }.items():
        done = flash(exports.device, url_of(closed_port), tmp_path / name)
        assert done.returncode == 2 and cause in done.stderr
    assert snapshot(tmp_path) == before


def test_a_dry_run_names_each_file_and_writes_none(exports, closed_port, tmp_path):
    boot = card(tmp_path / "boot", {})
    before = snapshot(boot)
    dry = flash(exports.device, url_of(closed_port), "--dry-run", boot)
    assert snapshot(boot) == before
    written = flash(exports.device, url_of(closed_port), boot).stdout.splitlines()
    assert len(written) == 4 and all(path in dry.stdout for path in written)


@pytest.mark.parametrize("groups", ["users video audio dialout i2c spi gpio", "users dialout"])
def test_the_service_joins_the_sensors_groups_that_exist(monkeypatch, groups):
    known = [grp.struct_group((name, "x", 0, [])) for name in ["sudo", *groups.split()]]
    monkeypatch.setattr(grp, "getgrall", lambda: known)
    assert f"\nSupplementaryGroups={groups}\n" in with_known_groups((HERE / SERVICE).read_text())
