"""Trains and times one row of the table."""

import sys
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.rp_speed import sample_times_us
from benchmarks.rp_table.paper_recipe import train_as_published
from benchmarks.rp_table.rows import Row
from train.data.datasets import Dataset
from train.training import fit


def _train_our_way(row: Row, data: Dataset, epochs: int, seed: int, checkpoint: Path) -> float:
    """The test error in percent, of a raw profile in float32."""
    fleet = fit(
        data,
        raw=True,
        architecture=row.architecture,
        recipe=row.our_recipe,
        epochs=epochs,
        seed=seed,
        checkpoint=checkpoint,
        progress=sys.stderr.isatty(),
    )
    checkpoint.unlink(missing_ok=True)
    metrics = fleet.profile().metrics
    assert metrics is not None
    return metrics.error_percent


def measure(
    row: Row, data: Dataset, recipe: str, epochs: int, seed: int, checkpoint: Path
) -> dict[str, Any]:
    """Our recipe goes on from the checkpoint, and then its whole time is unknown."""
    assert data.test is not None
    resumes = checkpoint.exists()
    has_gpu = torch.cuda.is_available()
    clock = time.perf_counter if has_gpu else time.process_time
    started = clock()
    if recipe == "paper":
        error = train_as_published(row.spec, data.train, data.test, epochs, seed)
    else:
        error = _train_our_way(row, data, epochs, seed, checkpoint)
    return {
        "error_percent": error,
        "training_s": None if resumes else clock() - started,
        "inference_us": sample_times_us(row.spec)[-1],
        "device": torch.cuda.get_device_name() if has_gpu else "CPU",
    }
