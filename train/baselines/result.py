"""What a comparison reports for each method. Quick to import."""

from dataclasses import dataclass

WHOLE_SAMPLE = ("zlib", "jpeg")  # the same for all profiles that share their data
METHODS = ("forest", "neighbours", "shrunk", "on-device", *WHOLE_SAMPLE)


@dataclass(frozen=True)
class Baseline:
    method: str
    profile: str | None  # whose budget it keeps to; None for a whole sample
    payload_bytes: float  # a mean where the size varies
    wrong: int
    test_samples: int
    error_percent: float
    flash_bytes: int | None  # of the device's constants; None where a library does the work
    multiply_adds: int | None  # on the device, for a sample
    note: str  # what the tuning chose
    instructions: int | None = None  # of a network on the device: modelled, for a Cortex-M4
