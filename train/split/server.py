"""The server's process: it holds the transitions and the classifier, and writes the fleet."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from fewbytes.cli import note
from fewbytes.errors import UserError
from train.devices import require_names
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.joint import all_classes, train_jointly
from train.fitting.loop import best_device
from train.fitting.owner import Outcome
from train.fitting.recipe import Schedule, Settings
from train.fleet import Fleet
from train.fleets import checkpoint_file
from train.model.architecture import Architecture
from train.split.group import together
from train.split.link import Link
from train.split.messages import offer_fields, offer_from, outcome_from
from train.store import load_fleet, require_writable, save_fleet, save_profile
from train.training import empty_fleet


@dataclass(frozen=True)
class Traffic:
    """One device's messages in this run, without TCP's headers and the heartbeat."""

    device: str
    steps: int
    batch: int
    up_bytes: int
    down_bytes: int


class RemoteDevice:
    """Stands in for a device's process, both as a party to the fit and as its sender."""

    log_boost: Tensor

    def __init__(self, rank: int, name: str) -> None:
        self.link, self._name, self._steps = Link(rank, f"device {name}"), name, 0
        fields, _ = self.link.receive_document()
        self.offer, self.kept_steps = offer_from(fields["offer"]), fields["kept"]
        if self.offer.name != name:
            raise UserError(
                f"Process {rank} is device {self.offer.name}, not {name}; "
                "give every machine the devices in the same order."
            )

    def join(self, schedule: Schedule, seed: int, start: int) -> "RemoteDevice":
        self._batch = schedule.batch
        self.link.send_document({"schedule": asdict(schedule), "seed": seed, "start": start})
        self.log_boost = self.link.receive(len(self.offer.classes)).to(best_device())
        return self

    def decoders(self) -> list[Tensor]:
        raise TypeError("These are made from samples, so they never leave a device.")

    def draw(self, step: int) -> tuple[list[Tensor], Tensor]:
        batch = self.link.receive(self._batch, self.offer.shapes[0].d + 1).to(self.log_boost.device)
        self._z = batch[:, :-1].contiguous().requires_grad_()
        return [self._z], batch[:, -1].long()

    def learn(self, step: int) -> None:
        assert self._z.grad is not None
        self.link.send(self._z.grad)
        self._steps += 1

    def state_dict(self) -> dict[str, Any]:
        """The device keeps its own: an optimiser's moments are sums of samples."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def outcomes(self) -> list[Outcome]:
        return [outcome_from(self.link.receive_document()[1], self.offer.preparation.m)]

    def traffic(self) -> Traffic:
        link = self.link
        return Traffic(self._name, self._steps, self._batch, link.received_bytes, link.sent_bytes)


def run_server(
    names: Sequence[str],
    folder: Path,
    architecture: Architecture,
    settings: Settings,
    meeting: str,
    timeout_s: float,
    *,
    join: bool = False,
    overwrite: bool = False,
) -> tuple[Fleet, list[Traffic]]:
    """Train and save a new fleet or, with join, more profiles for the one in the folder."""
    base = load_fleet(folder) if join else None
    if base:
        require_names(names, [profile.name for profile in base.profiles])
    else:
        require_writable(folder, overwrite)
    if not (base.spec if base else architecture).kind.endswith("mlp"):
        raise UserError(
            "A CNN's transition starts from the samples themselves, so split training takes "
            "only the classifiers mlp and rp-mlp; train this one with python -m train --device."
        )
    with together(meeting, timeout_s):
        note("Each device is choosing its recipe.")
        devices = [RemoteDevice(rank, name) for rank, name in enumerate(names, 1)]
        offers = [device.offer for device in devices]
        classes = all_classes([offer.classes for offer in offers])
        base = base or empty_fleet(classes, offers[0].preparation, architecture, settings)
        base.class_numbers(classes)
        job = (base.spec, settings, [offer_fields(offer) for offer in offers])
        path = checkpoint_file(folder, "split")
        checkpoint = Checkpoint(path, job_digest(job, *base.classifier_weights.values()))
        kept = set(checkpoint.states).intersection(*(device.kept_steps for device in devices))
        fleet = train_jointly(devices, base, settings, checkpoint, max(kept, default=0), True)
        if join:
            for profile in fleet.profiles:
                save_profile(profile, fleet, folder)
        else:
            save_fleet(fleet, folder, overwrite=overwrite)
        path.unlink(missing_ok=True)
        for device in devices:
            device.link.send_document({})
    return fleet, [device.traffic() for device in devices]
