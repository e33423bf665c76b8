"""A device's process: it holds the samples and W."""

from pathlib import Path

import torch

from fewbytes.errors import UserError
from train.devices import Device
from train.fitting.checkpoint import Checkpoint
from train.fitting.loop import own_settings, run_steps
from train.fitting.recipe import Schedule, Settings
from train.fleet import ClassifierSpec
from train.split.group import together
from train.split.link import Link
from train.split.messages import offer_fields, outcome_arrays
from train.training import device_owner


def run_device(
    device: Device, settings: Settings, checkpoint_file: Path, meeting: str, timeout_s: float
) -> None:
    owner = device_owner(device, settings)
    m = owner.preparation.m
    if any(shape.d >= m for choices in owner.plans for shape in choices):
        raise UserError(
            f"Device {device.name} could send as many values as a sample has, {m}, which gives "
            f"the sample away; give it a size such as d{max(1, m // 2)}."
        )
    checkpoint = Checkpoint(checkpoint_file, owner.digest())
    with together(meeting, timeout_s):
        link = Link(0, "the server")
        owner.search(False, checkpoint, progress=False)
        link.send_document({"offer": offer_fields(owner.offer), "kept": list(checkpoint.states)})
        plan, _ = link.receive_document()
        schedule = Schedule(**plan["schedule"])
        with own_settings(schedule.batch, m, ClassifierSpec.width):
            sender = owner.join(schedule, plan["seed"], plan["start"])
            link.send(sender.log_boost)

            def take_step(step: int) -> None:
                (z,), y = sender.draw(step)
                link.send(torch.cat([z, y[:, None]], dim=1))
                gradient = link.receive(*z.shape)
                if z.requires_grad:  # a fixed projection has nothing to learn
                    z.backward(gradient.to(z.device))
                sender.learn(step)

            run_steps(take_step, [sender], schedule, checkpoint, plan["start"])
        link.send_document({}, outcome_arrays(*owner.outcomes()))
        link.receive_document()  # the fleet is saved
        checkpoint_file.unlink(missing_ok=True)
