"""How long a fit runs, and on what batches."""

from dataclasses import dataclass

from train.model.architecture import ClassifierSpec

LARGE_M = 16_384  # values in a sample
MUON_BATCH = 256  # the least at which Muon pays for itself
_CHECKPOINT_STEPS = 500
_LEAST_STEPS, _LEAST_MUON_STEPS = 60, 300
_CNN_BATCH = {"cnn": 64, "dense": 128}
_CNN_DRAWS, _AT_SAMPLES = 480_000, 60_000  # a normal fit of one profile: 8 passes over MNIST
_LARGE_MAP_VALUES = 1 << 25


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int

    def progress(self, step: int) -> float:
        """The share of the fit that is done halfway through this step."""
        return (step + 0.5) / self.steps

    def is_checkpoint(self, done: int) -> bool:
        """Whether one is due after this many steps. All processes of a fit agree."""
        return done < self.steps and done % min(_CHECKPOINT_STEPS, 1 + self.steps // 10) == 0


def mlp_schedule(samples: int, m: int, share: float, epochs: float | None = None) -> Schedule:
    """This share of a normal fit. Its work grows more slowly than the data, in both directions."""
    batch = 64 if samples < 400 else 128 if samples < 8000 else 256 if samples < 30_000 else 512
    if m > LARGE_M:
        batch = 32
    if epochs:
        return Schedule(max(1, int(epochs * samples / batch)), batch)
    size = samples / 2000
    draws = 800_000 * min(size**0.8, size**0.65, 1.7 * size**0.5)
    draws *= min(1, (m / 512) ** 0.25, (4096 / m) ** 0.75)
    return Schedule(max(_LEAST_STEPS, round(share * max(draws / batch, 400))), batch)


def cnn_draws(spec: ClassifierSpec, samples: int, profiles: int, share: float) -> float:
    """The samples drawn in this share of a normal fit. Profiles take turns, so more need more."""
    draws: float = share * _CNN_DRAWS * (profiles * samples / _AT_SAMPLES) ** 0.5
    return max(_LEAST_STEPS * _CNN_BATCH[spec.family], draws * min(1, (4096 / spec.width) ** 0.75))


def cnn_schedule(spec: ClassifierSpec, draws: float) -> Schedule:
    """A CNN takes Muon's batch where that leaves enough steps, and its maps are not too large."""
    batch = _CNN_BATCH[spec.family]
    if spec.family == "cnn" and draws >= _LEAST_MUON_STEPS * MUON_BATCH:
        first_maps = MUON_BATCH * spec.shape[0] * spec.shape[1] * spec.widths[0]
        batch = MUON_BATCH if first_maps <= _LARGE_MAP_VALUES else batch
    return Schedule(max(1, int(draws / batch)), batch)
