"""Setting torch up for a fit: its device, seeds, threads and precision."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

_MAX_THREADS = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or cuBLAS may not repeat itself
    return torch.device("cuda")


def derived_seed(seed: int, *keys: int) -> int:
    """A seed for torch, of its own for each list of keys."""
    return int(np.random.SeedSequence([seed, len(keys), *keys]).generate_state(1)[0])


def seed_torch(seed: int, device: torch.device) -> None:
    """Like torch.manual_seed, but quick enough for every step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def deterministic_kernels() -> Iterator[None]:
    """CUDA's fastest kernels add in any order, so that one seed would give different fleets."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    was_timed, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        torch.backends.cudnn.benchmark = was_timed


@contextmanager
def set_up_for_steps(batch: int, m: int, width: int) -> Iterator[None]:
    """Suit torch to steps of this size, and give the caller its generator and threads back."""
    device, threads = best_device(), torch.get_num_threads()
    is_small = batch * max(m, 8 * width) <= 1 << 18
    torch.set_num_threads(1 if is_small else min(threads, _MAX_THREADS))  # waking them costs more
    is_cuda = device.type == "cuda"
    try:
        with (
            deterministic_kernels() if is_cuda else nullcontext(),
            torch.random.fork_rng([device] if is_cuda else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """Stop glibc returning each step's maps to the kernel: faulting them in again doubles a step.

    It lasts as long as the process, which then holds on to 1 GiB of freed memory at most.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_MAX, 0)


def autocast(device: torch.device, pays: bool = True) -> torch.autocast:
    """bfloat16, where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native and pays)
