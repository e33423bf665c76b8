"""AdamW, with Muon for the classifier's hidden matrices where batches are large enough to pay."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from train.fitting.schedule import MUON_BATCH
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


class Adam(torch.optim.AdamW):
    """Each group of weights comes with its peak rate."""

    def __init__(self, *groups: tuple[Iterable[Tensor], float], decay: float = 0) -> None:
        listed = [{"params": list(weights), "peak": peak} for weights, peak in groups]
        super().__init__(listed, betas=(0.9, 0.99), weight_decay=decay, fused=True)

    def advance(self, progress: float) -> None:
        """Apply the gradients and clear them. progress lies strictly between 0 and 1."""
        for group in self.param_groups:
            group["lr"] = group["peak"] * _rate_share(progress)
        self.step()
        for group in self.param_groups:  # zero_grad is several times slower
            for weight in group["params"]:
                weight.grad = None


class Muon:
    """For matrices, and the kernels of convolutions. Those of one shape are updated together."""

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
        batch: int,
        rate: float = 1.0,
    ) -> None:
        """rate is relative to that of a fit from scratch."""
        *peaks, decay = _RATES[spec.family]
        rates = _Rates._make([*(rate * peak for peak in peaks), decay])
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
        self._muon = Muon(matrices, rates.muon, rates.decay)
        self._adam = Adam(
            (transitions.parameters(), rates.transition),
            ((weight for weight in rest if weight.ndim > 1), rates.adam),
            ((weight for weight in rest if weight.ndim == 1), rates.vectors),
            decay=rates.decay,
        )

    def advance(self, progress: float) -> None:
        self._adam.advance(progress)
        self._muon.advance(progress)

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._muon.momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for shape, momentum in self._muon.momenta.items():
            momentum.copy_(state["momenta"][shape])
