"""Starts torchrun on this machine alone."""

import logging
import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from train.split.group import LOST_STATUS, report_loss


def launch(module: str, arguments: Sequence[str], devices: Sequence[str]) -> int:
    """Run the module as the server and as each device, and return the run's exit status.

    The processes meet through files, since torchrun's TCP store listens on every address.
    """
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    logging.disable(logging.ERROR)  # one sentence below says what went wrong
    with tempfile.TemporaryDirectory(prefix="fewbytes-split-") as scratch:
        options = torchrun.parse_args(
            [
                f"--nproc-per-node={1 + len(devices)}",
                "--rdzv-backend=c10d",
                f"--rdzv-endpoint={Path(scratch, 'agent')}",
                "--rdzv-conf=store_type=file",
                "--local-addr=127.0.0.1",
                f"--log-dir={scratch}",
                "--module",
                module,
            ]
        )
        options.training_script_args = [*arguments, f"--meeting=file://{Path(scratch, 'workers')}"]
        try:
            torchrun.run(options)
        except SignalException as error:
            return 128 + error.sigval
        except ChildFailedError as error:
            statuses = {rank: failure.exitcode for rank, failure in error.failures.items()}
            # The process that failed first is neither one that torchrun ended nor one that lost it.
            ended, lost = -signal.SIGTERM, LOST_STATUS
            rank = min(statuses, key=lambda r: (statuses[r] == ended, statuses[r] == lost))
            if (status := statuses[rank]) in (2, LOST_STATUS):  # it has said why
                return status
            who = f"device {devices[rank - 1]}" if rank else "the server"
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            report_loss(f"The process of {who} died ({how})")
            return LOST_STATUS
    return 0
