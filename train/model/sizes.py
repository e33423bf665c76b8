"""From --d, --bits, --bytes and --max-flash to the shapes that profiles may take."""

from bisect import bisect
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from numbers import Integral

from fewbytes.encoder import RAW, profile_name
from fewbytes.errors import UserError
from fewbytes.packet import MAX_PACKET_BYTES, max_samples
from fewbytes.packing import payload_bytes
from fewbytes.preparation import Preparation
from fewbytes.projection import MAX_VALUES
from fewbytes.sparse import GRANULE, pruned_flash_bytes

DEFAULT_D = (4, 6, 10)
MAX_PROFILES = 128
MAX_WEIGHTS = 1 << 25  # in all the projections of one fit
_FEWEST_KEPT = 8  # in a row; a byte budget sends fewer values rather than prune further

Counts = int | Sequence[int] | None


@dataclass(frozen=True, order=True)
class ProfileSize:
    d: int
    bits: int = 8
    is_raw: bool = False  # the sample itself, so that d is m
    kept: int = 0  # the weights in each row of a pruned W; 0 for a dense one
    may_thin: bool = field(default=False, compare=False)  # further, if validation shows no loss

    @property
    def name(self) -> str:
        return RAW if self.is_raw else profile_name(self.d, self.bits)

    @property
    def payload_bytes(self) -> int:
        return payload_bytes(self.d, self.bits)


Choices = tuple[ProfileSize, ...]  # for one profile, by rising bits; the search picks one


def flash_bytes(preparation: Preparation, d: int, kept: int = 0) -> int:
    """The constants within which every target can stay: W's and the preparation's."""
    return pruned_flash_bytes(d, preparation.m, kept or preparation.m) + preparation.flash_bytes


def _within(size: ProfileSize, preparation: Preparation, max_flash: int | None) -> ProfileSize:
    """Dense if that fits, and otherwise with as many weights as do."""
    if max_flash is None or flash_bytes(preparation, size.d) <= max_flash:
        return size
    counts = range(GRANULE, preparation.m, GRANULE)
    fitting = bisect(counts, max_flash, key=partial(flash_bytes, preparation, size.d))
    return replace(size, kept=counts[fitting - 1])


def _counts(given: Counts, option: str, most: int) -> list[int]:
    counts = [] if given is None else list(given) if hasattr(given, "__iter__") else [given]
    for count in counts:
        if not isinstance(count, Integral) or not 1 <= int(count) <= most:
            raise UserError(f"{option} {count} is out of range; give a whole number, 1 to {most}.")
    return [int(count) for count in counts]


def _fill(budget: int, widths: Sequence[int], most: int) -> Choices:
    """For each width, as many values as the budget holds, but no more than most."""
    by_d = {min(8 * budget // bits, most): bits for bits in widths}  # the widest for each d
    return tuple(ProfileSize(d, bits, may_thin=True) for d, bits in by_d.items())


def renamed(choices: Choices, taken: Container[str]) -> Choices:
    """A profile is named by its size, so a byte budget gives up values to get a name of its own."""
    free: list[ProfileSize] = []
    for size in choices:
        counts = range(size.d, 0, -1) if size.may_thin else [size.d]
        options = (replace(size, d=d) for d in counts)
        free += islice((each for each in options if each.name not in taken), 1)
    return tuple(free)


def _raw_choices(preparation: Preparation) -> Choices:
    if not max_samples(preparation.m):
        raise UserError(
            f"A sample of {preparation.m:,} values does not fit a packet of {MAX_PACKET_BYTES:,} "
            "bytes; leave out --raw, or use smaller samples."
        )
    return (ProfileSize(preparation.m, is_raw=True),)


def plan_profiles(
    preparation: Preparation,
    d: Counts,
    bits: Counts,
    budgets: Counts,
    max_flash: int | None,
    raw: bool = False,
) -> list[Choices]:
    """One entry for each profile asked for: first those of d, then the byte budgets, then raw."""
    sizes, widths = _counts(d, "--d", MAX_VALUES), _counts(bits, "--bits", 8)
    limits = _counts(budgets, "--bytes", MAX_VALUES)
    whole = [_raw_choices(preparation)] if raw else []
    if not sizes and not limits:
        if raw and widths:
            raise UserError("The raw profile always has 8 bits; give --bits with --d or --bytes.")
        if raw:
            return whole
        sizes = list(DEFAULT_D)
    asked = len(sizes) + len(limits)
    if asked > MAX_PROFILES:
        raise UserError(f"One fit takes up to {MAX_PROFILES} profiles; add the rest afterwards.")
    if len(widths) not in (0, 1, asked):
        raise UserError(
            f"--bits has {len(widths)} numbers for {asked} profiles; give 1 or {asked}."
        )
    each = iter(widths * asked)
    plans = [(ProfileSize(size, next(each, 8)),) for size in sizes]

    most = min(MAX_VALUES, max(1, MAX_WEIGHTS // preparation.m // asked))
    if max_flash is not None:
        need = flash_bytes(preparation, max(sizes, default=1), GRANULE)
        if need > max_flash:
            raise UserError(
                f"A projection to {max(sizes, default=1)} values takes {need:,} bytes of flash "
                f"at the least, over --max-flash {max_flash:,}; allow more, or use fewer values."
            )
        thinnest = partial(flash_bytes, preparation, kept=_FEWEST_KEPT)
        most = max(1, bisect(range(1, most + 1), max_flash, key=thinnest))
    if sum(sizes) * preparation.m > MAX_WEIGHTS:
        raise UserError(
            f"These projections have {sum(sizes) * preparation.m:,} weights and the limit is "
            f"{MAX_WEIGHTS:,}; use fewer values or smaller samples."
        )
    filled = [_fill(limit, [next(each)] if widths else range(1, 9), most) for limit in limits]
    fitted = [tuple(_within(s, preparation, max_flash) for s in own) for own in plans + filled]
    return list(dict.fromkeys(fitted + whole))
