"""Whether any program has a file open for writing."""

import os
import signal
import sys
from functools import cache
from pathlib import Path


@cache
def _is_remote(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == number)
    return any(kind.startswith(("nfs", "cifs", "smb", "9p", "fuse.")) for kind in kinds)


def has_writer(path: str) -> bool | None:
    """None if the system does not say. Linux does, to the file's owner and with CAP_LEASE."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with Path(path).open("rb", buffering=0) as file:  # closing it ends the lease
            if _is_remote(os.fstat(file.fileno()).st_dev):
                return None
            # A writer who comes meanwhile causes a signal, and the usual one would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
