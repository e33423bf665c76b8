"""A device's process: it holds the samples and W."""

from pathlib import Path

import torch

from fewbytes.errors import UserError
from train.devices import Device
from train.fitting.checkpoint import Checkpoint
from train.fitting.final_device import FinalDeviceSide
from train.fitting.loop import resumable_steps
from train.fitting.recipe import Settings
from train.fitting.schedule import Schedule
from train.fitting.search import search_plan
from train.fitting.torch_setup import set_up_for_steps
from train.model.architecture import ClassifierSpec
from train.split.channel import Channel
from train.split.group import together
from train.split.messages import plan_fields, projection_arrays
from train.training import device_request


def run_device(
    device: Device, settings: Settings, checkpoint_file: Path, meeting: str, timeout_s: float
) -> None:
    request = device_request(device, settings)
    samples, choices, folds = request.samples, request.choices, request.folds
    m = samples.preparation.m
    if any(size.d >= m for sizes in choices for size in sizes):
        raise UserError(
            f"Device {device.name} could send as many values as a sample has, {m}, which gives "
            f"the sample away; give it a size such as d{max(1, m // 2)}."
        )
    checkpoint = Checkpoint(checkpoint_file, request.digest(settings))
    with together(meeting, timeout_s):
        server = Channel(0, "the server")
        plan = search_plan(samples, choices, settings, checkpoint, progress=False, folds=folds)
        server.send_document({"plan": plan_fields(plan), "kept": list(checkpoint.states)})
        orders, _ = server.receive_document()
        schedule = Schedule(**orders["schedule"])
        with set_up_for_steps(schedule.batch, m, ClassifierSpec.width):
            side = FinalDeviceSide(
                request, plan, schedule, orders["seed"], devices=orders["devices"], in_epochs=False
            )
            for step in resumable_steps([side], schedule, checkpoint, orders["start"], False):
                (z,), y = side.project_batch(step)
                server.send(torch.cat([z, y[:, None]], dim=1))
                gradient = server.receive(*z.shape)
                if z.requires_grad:  # a fixed projection has nothing to learn
                    z.backward(gradient.to(z.device))
                side.update(step)
            (trained,) = side.finish()
        server.send_document({}, projection_arrays(trained, plan))
        server.receive_document()  # the fleet is saved
        checkpoint_file.unlink(missing_ok=True)
