"""AdamW, with Muon for the classifier's hidden matrices where batches are large enough to pay."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from train.fitting.schedule import MUON_BATCH, Schedule
from train.fitting.torch_setup import autocast
from train.model.architecture import ClassifierSpec


class _Rates(NamedTuple):
    transition: float
    adam: float
    vectors: float  # biases, and the scales of norms
    muon: float
    decay: float


_RATES = {
    "mlp": _Rates(7e-3, 7e-3, 7e-3, 0.025, 0.08),
    "cnn": _Rates(2e-3, 2e-3, 0.02, 0.03, 0.05),
    "dense": _Rates(1e-3, 1e-3, 1e-3, 0, 0.05),
}
_VERY_WIDE = 2048
_FAINT = 5e-5  # the share of a gradient's energy below which 4 iterations leave a direction short
_WARM_UP = 0.03
_LONG_STEPS, _MUON_PERIOD = 3000, 4  # in so long a fit, rarer steps of Muon are cheaper and better


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Muon's Newton-Schulz iteration (Jordan et al., 2024), on a stack of wide matrices.

    torch.optim.Muon takes one matrix at a time, always in bfloat16, which most CPUs emulate.
    """
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    with autocast(x.device):
        for _ in range(4):
            gram = x @ x.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


def _whitened(matrices: Tensor) -> Tensor:
    """Nearly the same, in two large products instead of eight: for very wide matrices."""
    energies, axes = torch.linalg.eigh(matrices @ matrices.mT)
    floor = _FAINT * energies.sum(dim=1, keepdim=True) + 1e-20
    whitened: Tensor = (axes * (energies + floor).rsqrt()[:, None]) @ axes.mT @ matrices
    return whitened


def _takes_muon(name: str, weight: Tensor, spec: ClassifierSpec, batch: int) -> bool:
    """batch is the samples in one of its steps."""
    if spec.family == "cnn":
        dense_pays = batch >= max(MUON_BATCH, min(weight.shape) / 2)
        return weight.ndim == 4 or name.endswith(".U") or (weight.ndim == 2 and dense_pays)
    return batch >= MUON_BATCH and weight.ndim == 2 and name.startswith("blocks.")


def _wide(weight: Tensor) -> Tensor:
    matrix = weight.flatten(1)
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def _rate_share(progress: float) -> float:
    """The rate rises briefly and then falls linearly to zero."""
    return min(progress / _WARM_UP, 1 - progress)


class Adam:
    """Fused AdamW. Each group of weights comes with its peak rate.

    torch.optim's classes give the same bits, but import torch's compiler, which takes two seconds.
    """

    def __init__(self, *groups: tuple[Iterable[Tensor], float], decay: float = 0) -> None:
        self._decay = decay
        self._weights: list[Tensor] = []
        self._numbers: dict[float, list[int]] = {}  # by peak rate
        self._state: dict[int, dict[str, Tensor]] = {}  # from a weight's first gradient on
        for weights, peak in groups:
            for weight in weights:
                self._numbers.setdefault(peak, []).append(len(self._weights))
                self._weights.append(weight)

    def _state_of(self, number: int) -> dict[str, Tensor]:
        if number not in self._state:
            weight = self._weights[number]
            self._state[number] = {
                "step": torch.zeros((), dtype=torch.float32, device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
        return self._state[number]

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Apply the gradients at this share of the peak rates, and clear them."""
        for peak, numbers in self._numbers.items():
            gradients = {n: g for n in numbers if (g := self._weights[n].grad) is not None}
            weights = [self._weights[number] for number in gradients]
            states = [self._state_of(number) for number in gradients]
            adamw(
                weights,
                list(gradients.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                lr=peak * share,
                beta1=0.9,
                beta2=0.99,
                eps=1e-8,
                weight_decay=self._decay,
                amsgrad=False,
                maximize=False,
                fused=True,
            )
            for weight in weights:
                weight.grad = None

    def advance(self, progress: float) -> None:
        """A step at the usual schedule's rate. progress lies strictly between 0 and 1."""
        self.step(_rate_share(progress))

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {}
        for number, saved in state["state"].items():
            for name, tensor in self._state_of(number).items():
                tensor.copy_(saved[name])


class Muon:
    """For matrices, and the kernels of convolutions. Those of one shape are updated together.

    It takes the gradients as they have added up since its last step.
    """

    def __init__(self, weights: Iterable[Tensor], peak: float, decay: float) -> None:
        self._peak, self._decay = peak, decay
        self._stacks: dict[str, list[Tensor]] = {}
        for weight in weights:
            self._stacks.setdefault(str(_wide(weight).shape), []).append(weight)
        self.momenta = {
            shape: torch.zeros_like(torch.stack([_wide(weight) for weight in stack]))
            for shape, stack in self._stacks.items()
        }

    @torch.no_grad()
    def advance(self, progress: float) -> None:
        rate = self._peak * _rate_share(progress)
        for shape, stack in self._stacks.items():
            gradients = torch.stack([_wide(w.grad) for w in stack if w.grad is not None])
            momentum = self.momenta[shape].lerp_(gradients, 0.05)
            even_out = _whitened if gradients.shape[2] >= _VERY_WIDE else _orthogonalised
            updates = even_out(gradients.lerp_(momentum, 0.95))
            for weight, update in zip(stack, updates, strict=True):
                _wide(weight).mul_(1 - rate * self._decay).sub_(update, alpha=rate)
                weight.grad = None


class Optimiser:
    """For the transitions and the classifier."""

    def __init__(
        self,
        transitions: nn.Module,
        classifier: nn.Module,
        spec: ClassifierSpec,
        schedule: Schedule,
        rate: float = 1.0,
        is_coarse: bool = False,
    ) -> None:
        """rate is relative to that of a fit from scratch. is_coarse: some values lack 8 bits."""
        *peaks, decay = _RATES[spec.family]
        rates = _Rates._make([*(rate * peak for peak in peaks), decay])
        is_long = spec.family == "mlp" and schedule.steps >= _LONG_STEPS
        self._muon_period = _MUON_PERIOD if is_long else 1
        # Adding up small batches makes Muon pay, but not on the noisy gradients of coarse values.
        batch = schedule.batch * (1 if is_coarse else self._muon_period)
        matrices: list[Tensor] = []
        rest: list[Tensor] = []
        *_, head, _bias = classifier.parameters()
        for name, weight in classifier.named_parameters():
            if not weight.requires_grad:
                continue
            if weight is not head and _takes_muon(name, weight, spec, batch):
                matrices.append(weight)
            else:
                rest.append(weight)
        self._schedule, self._muon = schedule, Muon(matrices, rates.muon, rates.decay)
        self._adam = Adam(
            (transitions.parameters(), rates.transition),
            ((weight for weight in rest if weight.ndim > 1), rates.adam),
            ((weight for weight in rest if weight.ndim == 1), rates.vectors),
            decay=rates.decay,
        )

    def advance(self, step: int) -> None:
        progress, done = self._schedule.progress(step), step + 1
        self._adam.advance(progress)
        if done % self._muon_period == 0 or self._schedule.is_checkpoint(done):  # which has no sums
            self._muon.advance(progress)

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._muon.momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for shape, momentum in self._muon.momenta.items():
            momentum.copy_(state["momenta"][shape])
