"""Offers and outcomes as documents: all that leaves a device besides its batches."""

from dataclasses import asdict
from typing import Any

from fewbytes.preparation import Preparation
from fewbytes.projection import from_arrays
from train.fitting.owner import Offer, Outcome, Probe
from train.fitting.recipe import Recipe
from train.model.sizes import ProfileSize
from train.split.link import Arrays


def offer_fields(offer: Offer) -> dict[str, Any]:
    (shape,) = offer.shapes
    return {
        "name": offer.name,
        "classes": offer.classes,
        "samples": offer.samples,
        "preparation": offer.preparation.to_json(),
        "recipe": asdict(offer.recipe),
        "shape": (shape.d, shape.bits),
    }


def offer_from(fields: dict[str, Any]) -> Offer:
    return Offer(
        fields["name"],
        tuple(fields["classes"]),
        fields["samples"],
        Preparation.from_json(fields["preparation"]),
        Recipe(**fields["recipe"]),
        (ProfileSize(*fields["shape"]),),
    )


def outcome_arrays(outcome: Outcome) -> Arrays:
    probe = vars(outcome.probe) if outcome.probe else {}
    return {
        **outcome.projection.arrays(),
        "scale": outcome.scale,
        "offset": outcome.offset,
        **probe,
    }


def outcome_from(arrays: Arrays, m: int) -> Outcome:
    probe = Probe(*map(arrays.__getitem__, Probe.__annotations__)) if "y" in arrays else None
    return Outcome(from_arrays(arrays, m), arrays["scale"], arrays["offset"], probe)
