"""All that leaves a device besides its batches: its plan first, and at the end W and payloads."""

from dataclasses import asdict
from typing import Any

from fewbytes.preparation import Preparation
from fewbytes.projection import from_arrays
from train.fitting.final_device import TrainedProjection
from train.fitting.recipe import Recipe
from train.fitting.training_set import Plan
from train.model.sizes import ProfileSize
from train.payloads import Payloads
from train.split.channel import Arrays


def plan_fields(plan: Plan) -> dict[str, Any]:
    (size,) = plan.sizes
    return {
        "name": plan.name,
        "classes": plan.classes,
        "class_counts": plan.class_counts,
        "preparation": plan.preparation.to_json(),
        "recipe": asdict(plan.recipe),
        "size": (size.d, size.bits),
    }


def plan_from(fields: dict[str, Any]) -> Plan:
    return Plan(
        fields["name"],
        tuple(fields["classes"]),
        tuple(fields["class_counts"]),
        Preparation.from_json(fields["preparation"]),
        Recipe(**fields["recipe"]),
        (ProfileSize(*fields["size"]),),
    )


_PLAIN = ("scale", "offset", "unrounded", "clipped")


def projection_arrays(trained: TrainedProjection, plan: Plan) -> Arrays:
    plain = {name: getattr(trained, name) for name in _PLAIN}
    return trained.projection.arrays() | trained.payloads.arrays(plan.sizes[0].bits) | plain


def projection_from(arrays: Arrays, plan: Plan) -> TrainedProjection:
    payloads = Payloads.from_arrays(arrays, plan.sizes[0].d, plan.sizes[0].bits)
    plain = {name: arrays[name] for name in _PLAIN}
    return TrainedProjection(from_arrays(arrays, plan.preparation.m), payloads=payloads, **plain)
