"""Training as the paper describes it. It gives no batch size and no first rate: those are ours."""

import numpy as np
import torch
from torch import nn
from tqdm import trange

from train.fitting.torch_setup import autocast, best_device, keep_freed_memory
from train.fleet import Samples
from train.model.architecture import ClassifierSpec
from train.model.classifiers import build_classifier

_BATCH, _HALVING_STEPS = 100, 2400
_SGD_RATE, _ADAM_RATE = 0.02, 0.003


def paper_network(spec: ClassifierSpec) -> nn.Module:
    """Our network, with each pooling moved back to after its batch norm and ReLU."""
    network = build_classifier(spec)
    for stage in network.children():
        if isinstance(stage, nn.Sequential):
            stage.append(stage.pop(1))
    return network


def train_as_published(
    spec: ClassifierSpec, train: Samples, test: Samples, epochs: int, seed: int
) -> float:
    """The test error in percent."""
    device = best_device()
    keep_freed_memory()
    torch.manual_seed(seed)
    network = paper_network(spec).to(device)
    optimiser: torch.optim.Optimizer
    if spec.family == "cnn":
        optimiser = torch.optim.Adam(network.parameters(), _ADAM_RATE, fused=True)
    else:
        optimiser = torch.optim.SGD(network.parameters(), _SGD_RATE, momentum=0.9, fused=True)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, _HALVING_STEPS, 0.5)
    x, y = torch.tensor(train.x, device=device).flatten(1), torch.tensor(train.y, device=device)
    deviation, mean = torch.std_mean(x[:5000].float())

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        with autocast(device):
            answer: torch.Tensor = network((pixels - mean) / deviation)
        return answer.float()

    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        for batch in torch.randperm(len(x), device=device).split(_BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits(x[batch]), y[batch]).backward()
            optimiser.step()
            schedule.step()
    network.eval().requires_grad_(False)
    chunks = torch.tensor(test.x, device=device).flatten(1).split(_BATCH)
    labels = torch.cat([logits(chunk).argmax(1) for chunk in chunks]).cpu().numpy()
    return 100 * float(np.mean(labels != test.y))
