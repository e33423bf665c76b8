"""The server's process: it holds the transitions and the classifier, and writes the fleet."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fewbytes.cli import note
from fewbytes.errors import UserError
from train.devices import require_names
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.final_device import TrainedProjection
from train.fitting.fit import joint_schedule, with_sized_classifier
from train.fitting.loop import resumable_steps, train_step
from train.fitting.profiles import with_trained_profiles
from train.fitting.recipe import Settings
from train.fitting.schedule import Schedule
from train.fitting.server_side import Batch, ServerSide
from train.fitting.torch_setup import best_device, derived_seed, set_up_for_steps
from train.fleet import Fleet
from train.fleets import checkpoint_file
from train.model.architecture import Architecture, leaves_size_open
from train.split.channel import Channel
from train.split.group import together
from train.split.messages import plan_fields, plan_from, projection_from
from train.store import fleet_lock, load_fleet, require_writable, save_fleet, save_profile
from train.training import all_classes, empty_fleet


@dataclass(frozen=True)
class Traffic:
    """One device's messages in this run, without TCP's headers and the heartbeat."""

    device: str
    steps: int
    batch: int
    up_bytes: int
    down_bytes: int


class RemoteDevice:
    """Stands in for a DeviceSide that is in another process, and keeps its own checkpoints."""

    def __init__(self, rank: int, name: str) -> None:
        self.channel, self._name, self._steps = Channel(rank, f"device {name}"), name, 0
        fields, _ = self.channel.receive_document()
        self.plan, self.kept_steps = plan_from(fields["plan"]), fields["kept"]
        if self.plan.name != name:
            raise UserError(
                f"Process {rank} is device {self.plan.name}, not {name}; "
                "give every machine the devices in the same order."
            )

    def begin(self, schedule: Schedule, seed: int, start: int, devices: int) -> None:
        self._batch, self._hardware = schedule.batch, best_device()
        orders = {"schedule": asdict(schedule), "seed": seed, "start": start, "devices": devices}
        self.channel.send_document(orders)

    def project_batch(self, step: int) -> Batch:
        batch = self.channel.receive(self._batch, self.plan.sizes[0].d + 1).to(self._hardware)
        self._z = batch[:, :-1].contiguous().requires_grad_()
        return [self._z], batch[:, -1].long()

    def update(self, step: int) -> None:
        assert self._z.grad is not None
        self.channel.send(self._z.grad)
        self._steps += 1

    def finish(self) -> list[TrainedProjection]:
        return [projection_from(self.channel.receive_document()[1], self.plan)]

    def traffic(self) -> Traffic:
        up, down = self.channel.received_bytes, self.channel.sent_bytes
        return Traffic(self._name, self._steps, self._batch, up, down)


def _fit(fleet: Fleet, devices: Sequence[RemoteDevice], settings: Settings, path: Path) -> Fleet:
    plans = [device.plan for device in devices]
    job = (fleet.spec, settings, [plan_fields(plan) for plan in plans])
    checkpoint = Checkpoint(path, job_digest(job, *fleet.classifier_weights.values()))
    kept = set(checkpoint.states).intersection(*(device.kept_steps for device in devices))
    schedule, start = joint_schedule(fleet, plans, settings), max(kept, default=0)
    with set_up_for_steps(schedule.batch, max(p.preparation.m for p in plans), fleet.spec.width):
        server = ServerSide(fleet, plans, schedule, settings.seed)
        for number, device in enumerate(devices):
            device.begin(schedule, derived_seed(settings.seed, number), start, len(devices))
        for step in resumable_steps([server], schedule, checkpoint, start, progress=True):
            train_step(devices, server, step)
    trained = [device.finish() for device in devices]
    return with_trained_profiles(fleet, server, plans, trained, settings)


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
    with fleet_lock(folder):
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
            classes = all_classes([device.plan.classes for device in devices])
            base = base or empty_fleet(classes, devices[0].plan.preparation, architecture, settings)
            if not join and leaves_size_open(architecture):
                base = with_sized_classifier(base, [device.plan for device in devices])
            path = checkpoint_file(folder, "split")
            fleet = _fit(base, devices, settings, path)
            if join:
                for profile in fleet.profiles:
                    save_profile(profile, fleet, folder)
            else:
                save_fleet(fleet, folder, overwrite=overwrite)
            path.unlink(missing_ok=True)
            for device in devices:
                device.channel.send_document({})
        return fleet, [device.traffic() for device in devices]
