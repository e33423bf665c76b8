"""Figures as the terminal and the page both print them."""

from fewbytes.encoder import RAW

METHOD_TITLES = {
    "forest": "Same payload, random forest",
    "neighbours": "Same payload, nearest neighbours",
    "shrunk": "Sample shrunk to the same bytes",
    "on-device": "Classified on the device",
    "zlib": "Whole sample, zlib",
    "jpeg": "Whole sample, JPEG",
}
# These start from the bytes that W takes, which behind a front end are not the sample.
TITLES_BEHIND_FRONT_END = {
    "shrunk": "Front end's output shrunk to the same bytes",
    "zlib": "Front end's output, zlib",
    RAW: "Front end's output, raw profile",
}


def count_bytes(size: float) -> str:
    return f"{size:,.0f} byte{'' if size == 1 else 's'}"


def count(value: float | None) -> str:
    """Whole, unless it is small and a fraction matters."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def many(value: float) -> str:
    return count(value) if value < 1e6 else f"{count(value / 1e6)} million"


def percent(value: float) -> str:
    return f"{value:.2f}%" if value < 10 else f"{value:.1f}%"


def percent_range(interval: tuple[float, float]) -> str:
    return " to ".join(map(percent, interval))


def duration(ms: float) -> str:
    units = (("h", 3.6e6, 7.2e6), ("min", 6e4, 1.2e5), ("s", 1e3, 999.5), ("ms", 1, 0))
    unit, size = next((unit, size) for unit, size, least in units if ms >= least)
    return f"{ms / size:,.{2 if ms < 10 * size else 1 if ms < 100 * size else 0}f} {unit}"
