"""All that leaves a device besides its batches: its plan at the start, and W at the end."""

from dataclasses import asdict
from typing import Any

from fewbytes.preparation import Preparation
from fewbytes.projection import from_arrays
from train.fitting.device_side import ProjectedTest, TrainedProjection
from train.fitting.recipe import Recipe
from train.fitting.training_set import Plan
from train.model.sizes import ProfileSize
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


def projection_arrays(trained: TrainedProjection) -> Arrays:
    test = vars(trained.test) if trained.test else {}
    return {**trained.projection.arrays(), "scale": trained.scale, "offset": trained.offset, **test}


def projection_from(arrays: Arrays, m: int) -> TrainedProjection:
    names = ProjectedTest.__annotations__
    test = ProjectedTest(*(arrays[name] for name in names)) if "y" in arrays else None
    return TrainedProjection(from_arrays(arrays, m), arrays["scale"], arrays["offset"], test)
