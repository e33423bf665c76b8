"""The paper's own network and training step, in float32, with no rounding and no augmentation.

Its text does not place the layer norms or scale the input. These are the blocks of MLP-Mixer,
which it cites, on pixels divided by 255.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from tqdm import trange

from train.fitting.checkpoint import Checkpoint
from train.model.architecture import ClassifierSpec
from train.model.classifiers import ResidualMLP

ACTIVATIONS = {"none": nn.Identity, "gelu": nn.GELU, "relu": nn.ReLU, "sigmoid": nn.Sigmoid}
_EPOCHS_A_SAVE = 5  # the network and its momentum are 130 MB


@dataclass(frozen=True)
class PaperRecipe:
    width: int  # the paper's a
    hidden: int  # b
    blocks: int  # B
    rate: float
    batch: int  # from each device
    epochs: int

    def steps(self, samples: int) -> int:
        return self.epochs * math.ceil(samples / self.batch)


PAPER_RECIPES = {
    "yaleb": PaperRecipe(500, 2000, 8, 0.001, 32, 100),
    "mnist": PaperRecipe(500, 1000, 9, 0.01, 128, 50),
}
SMALL_RECIPES = {  # the same but for a classifier of the product's size, and on MNIST fewer epochs
    "yaleb": PaperRecipe(128, 256, 2, 0.001, 32, 100),
    "mnist": PaperRecipe(128, 256, 2, 0.01, 128, 20),
}


class PaperNetwork(nn.Module):
    """A projection and a transition for each device, and one classifier."""

    def __init__(
        self, recipe: PaperRecipe, m: int, classes: int, d: Sequence[int], activation: str = "none"
    ) -> None:
        super().__init__()
        spec = ClassifierSpec(classes, recipe.width, recipe.hidden, recipe.blocks)
        self.classifier = ResidualMLP(spec)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(m, size), ACTIVATIONS[activation]()) for size in d
        )
        self.transitions = nn.ModuleList(nn.Linear(size, recipe.width) for size in d)

    def forward(self, x: Tensor) -> Tensor:
        """Samples [devices, n, m] to logits [devices, n, classes]."""
        devices = zip(self.projections, self.transitions, x, strict=True)
        features = torch.stack([lift(project(own)) for project, lift, own in devices])
        logits: Tensor = self.classifier(features)
        return logits


def paper_optimiser(network: PaperNetwork, recipe: PaperRecipe) -> torch.optim.Optimizer:
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    return torch.optim.SGD(trained, recipe.rate, momentum=0.9, weight_decay=1e-4, fused=True)


def paper_step(
    network: PaperNetwork, optimiser: torch.optim.Optimizer, x: Tensor, y: Tensor
) -> None:
    """One step on a batch from each device: x is [devices, n, m] and y is [devices, n]."""
    optimiser.zero_grad()
    nn.functional.cross_entropy(network(x).flatten(0, 1), y.flatten()).backward()
    optimiser.step()


def train_as_published(
    network: PaperNetwork,
    recipe: PaperRecipe,
    x: Tensor,
    y: Tensor,
    seed: int,
    checkpoint: Checkpoint,
) -> None:
    """Each device goes through all the samples in an order of its own."""
    optimiser = paper_optimiser(network, recipe)
    start = max(checkpoint.states, default=0)
    if states := checkpoint.rewind(start):
        network.load_state_dict(states[0])
        optimiser.load_state_dict(states[1])
    for epoch in trange(start, recipe.epochs, unit=" epochs", disable=None, leave=False):
        shuffler = torch.Generator().manual_seed(seed * recipe.epochs + epoch)
        orders = [torch.randperm(len(x), generator=shuffler) for _ in network.projections]
        for rows in torch.stack(orders).split(recipe.batch, dim=1):
            paper_step(network, optimiser, x[rows], y[rows])
        if (epoch + 1) % _EPOCHS_A_SAVE == 0:
            checkpoint.keep_state(epoch + 1, [network.state_dict(), optimiser.state_dict()])
