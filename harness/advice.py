"""How many bytes should the device send?"""

from dataclasses import dataclass

from fewbytes.encoder import RAW
from harness.results import Measurement, ProfileResult
from harness.uncertainty import error_interval, group_totals, is_worse
from harness.wording import count_bytes, percent, percent_range

CLOSE_POINTS = 1.0  # of error, above which few test samples are no excuse


@dataclass(frozen=True)
class Advice:
    headline: str
    reason: str
    profile: ProfileResult | None = None  # None where there is nothing to recommend
    interval_percent: tuple[float, float] | None = None  # of its error, allowing for the choice


def _is_close(measurement: Measurement, profile: ProfileResult, best: ProfileResult) -> bool:
    if profile.error_percent - best.error_percent > CLOSE_POINTS:
        return False
    test = measurement.tests[best.name]
    wrong, best_wrong = (measurement.served[p.name] != test.y for p in (profile, best))
    if test.groups is not None:
        return not is_worse(group_totals(wrong, test.groups), group_totals(best_wrong, test.groups))
    return not is_worse(wrong, best_wrong, profile.effective_samples / profile.test_samples)


def _of_devices(measurement: Measurement) -> Advice:
    worst = max(measurement.profiles, key=lambda profile: profile.error_percent)
    return Advice(
        f"{len(measurement.profiles)} devices, with a mean error of "
        f"{percent(measurement.mean_error_percent)}",
        "Each has data of its own, so their sizes cannot be ranked. The highest "
        f"error is that of {worst.name}: {percent(worst.error_percent)} at "
        f"{count_bytes(worst.payload_bytes)}.",
    )


def _reason(pick: ProfileResult, best: ProfileResult, rivals: list[ProfileResult]) -> str:
    if len(rivals) == 1:
        return "No other projection was measured; python -m train.add_device adds other sizes."
    if pick is not best:
        return (
            f"The lowest error, {percent(best.error_percent)} at "
            f"{count_bytes(best.payload_bytes)}, is too close for these samples to tell apart."
        )
    if pick.wrong and pick.payload_bytes == max(rival.payload_bytes for rival in rivals):
        return "That is the lowest error, at the largest size tried: more bytes may do better."
    return "No projection in the fleet has a lower error."


def _caveat(measurement: Measurement, pick: ProfileResult) -> str:
    """Says so if guessing does as well, or if a baseline does better or is close and smaller."""
    if 0 < pick.test_samples - max(pick.samples_by_class) <= pick.wrong:
        return " Always answering with the commonest class would do as well."
    names = {None, *(profile.name for profile in measurement.rivals), pick.name}
    within = [
        baseline
        for baseline in measurement.baselines
        if baseline.profile in names and baseline.payload_bytes <= pick.payload_bytes
    ]
    best = min(within, key=lambda baseline: baseline.wrong, default=None)
    if best is None or best.error_percent > pick.error_percent + CLOSE_POINTS:
        return ""
    if best.wrong >= pick.wrong and best.payload_bytes == pick.payload_bytes:
        return ""
    verdict = "does better" if best.wrong < pick.wrong else "comes close"
    return (
        f' The baseline "{measurement.title_of(best)}" {verdict}, with '
        f"{percent(best.error_percent)} at {count_bytes(best.payload_bytes)}."
    )


def advise(measurement: Measurement, max_error_percent: float | None = None) -> Advice:
    """The smallest profile within the limit or, with none, about as good as the best projection."""
    if len(measurement.rivals) < 2 <= len(measurement.profiles):
        return _of_devices(measurement)
    rivals = sorted(
        measurement.rivals or measurement.profiles,
        key=lambda profile: (profile.payload_bytes, profile.wrong, profile.multiply_adds),
    )
    if max_error_percent is None:
        rivals = [profile for profile in rivals if profile.name != RAW] or rivals
    best = min(rivals, key=lambda profile: profile.wrong)
    if max_error_percent is None:
        pick = next(profile for profile in rivals if _is_close(measurement, profile, best))
        reason = _reason(pick, best, rivals)
    elif best.error_percent <= max_error_percent:
        pick = next(profile for profile in rivals if profile.error_percent <= max_error_percent)
        reason = f"It is the smallest profile within the limit of {max_error_percent:g}%."
    else:
        return Advice(
            f"No profile is within {max_error_percent:g}% error",
            f"The nearest is {best.name}, with {percent(best.error_percent)} at "
            f"{count_bytes(best.payload_bytes)}; python -m train.add_device adds other sizes.",
        )
    interval = error_interval(pick.error_percent, pick.effective_samples, len(rivals))
    choice = f", allowing for the choice among {len(rivals)}" * (len(rivals) > 1)
    return Advice(
        f"Send {count_bytes(pick.payload_bytes)}",
        f"Profile {pick.name} gets {percent(pick.error_percent)} of {pick.test_samples:,} test "
        f"samples wrong (95% interval: {percent_range(interval)}{choice}). "
        f"{reason}{_caveat(measurement, pick)}",
        pick,
        interval,
    )
