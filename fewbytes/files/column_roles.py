"""What a table's columns hold where that is not readings, by their names and how they behave."""

import re
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from fewbytes.files.columns import Columns
from fewbytes.files.lines import hides_numbers, is_moment, is_number, lazily, plain, to_number
from fewbytes.files.listing import words

# "who" made the row; "rising" may be a clock or a reading.
Role = Literal["clock", "counter", "id", "who", "label", "text", "rising"]
Trend = Literal["constant", "epoch", "count", "fixed", "steady", "rising"]
BOOKKEEPING: tuple[Role, ...] = ("clock", "counter", "id")

_UNIT = r"(s|secs?|seconds|[muµn]s|millis|micros|utc|unix|iso|local)"
_SUFFIX = r"(_?(id|no|nr|num|number|name|index))?"
_WHO = "user|subject|participant|person|speaker|volunteer|wearer|patient"
_TAKE = "session|trial|run|recording|take|rep(etition)?|device|fold|series|exp(eriment)?"
_LABEL = "class(es)?|labels?|target|category|activity|gesture"
_TIME = rf"time|stamp|elapsed|clock|zeit|temps|tiempo|(^|_)(ts?|ticks?|epoch|date|{_UNIT})($|_)"
_COUNT = r"^(n|no|nr|i|row|sample|frame|count|)$|(^|_)(seq\w*|packet|pkt|counter|idx|index)($|_)"
_READING = r"[agm]?[xyz]|acc\w*|gyr\w*|mag\w*|temp(erature)?|hum\w*|pres\w*|gas|ohms?|volt\w*|"
_READING += r"current|power|energy|speed|load|dist\w*|alt\w*|angle|level|weight|force|value"
_is_clock = lazily("fullmatch", rf"(time_?stamp|date_?time|date|time|unix_?time)(_?{_UNIT})?")
_is_interval = lazily("fullmatch", rf"(dt|delta_?t(ime)?|interval)(_{_UNIT})?|delta_{_UNIT}")
_is_key = lazily("fullmatch", r"(sample_|row_)?(id|index)|unnamed|file_?(name|path)")
says_who = lazily("fullmatch", rf"({_WHO}){_SUFFIX}")
says_label = lazily("fullmatch", rf"({_LABEL}){_SUFFIX}|.*_label|label_.*")
_says_id = lazily("fullmatch", rf"({_TAKE}){_SUFFIX}|.*_id")
_says_time, _says_count = lazily("search", _TIME), lazily("search", _COUNT)
_says_reading = lazily("search", rf"(^|_)({_READING})($|_)")


def spoken(name: str) -> str:
    """A name as its words: user_id for userID, and time_ms for 'Time (ms)'."""
    own = words(name) if name.isascii() else re.findall(r"[^\W\d_]+", name.lower())
    return "_".join(own) or plain(name).strip("#")


def names_a_reading(name: str) -> bool:
    return bool(_says_reading(spoken(name)) or re.search(r"°|\w/s", name))


def is_whole(cell: str) -> bool:
    return not is_number(cell) or to_number(cell) % 1 == 0


def _trend(cells: list[str], *, may_restart: bool) -> Trend | None:
    start = [to_number(cell) for cell in cells[:12] if is_number(cell)]
    if len(start) < 3 or sum(b < a for a, b in pairwise(start)) > 1:  # as most readings do
        return None
    values = [to_number(cell) for cell in cells if is_number(cell)]
    steps = [b - a for a, b in pairwise(values)]
    rises, falls = [step for step in steps if step > 0], sum(step < 0 for step in steps)
    if falls > (len(rises) // 8 if may_restart else 0):
        return None
    if statistics.median(values) > 1e9:
        return "epoch"
    if len(rises) < 2:
        return None if rises else "constant"
    usual = statistics.median(rises)
    if sum(abs(step - usual) <= usual / 100 for step in steps) >= 0.9 * len(steps):
        return "count" if usual == 1 else "fixed"
    # A clock jitters, but keeps its pace. A reading that drifts does not.
    halves = (steps[: len(steps) // 2], steps[len(steps) // 2 :])
    early, late = (statistics.fmean([s for s in h if 0 <= s < 4 * usual] or [0]) for h in halves)
    is_steady = len(rises) >= 0.9 * len(steps) and abs(early - late) < 0.2 * usual
    return "steady" if is_steady else "rising"


def _role(tables: Sequence[Columns], at: int, is_log: bool) -> Role | None:
    table, columns = tables[0], [table.column(at) for table in tables]
    cells, written = [cell for column in columns for cell in column], table.name(at)
    name, is_text = spoken(written), at in table.texts
    if _is_clock(name) or (is_log and _is_interval(name)):
        return "clock"
    if _is_key(name) or (table.header and not written and not at and not table.is_wrapped):
        return "id"
    if is_text and sum(map(bool, map(is_moment, cells))) >= 0.9 * len(cells):
        return "clock"
    if (says_who(name) or says_label(name) or _says_id(name)) and all(map(is_whole, cells)):
        return "who" if says_who(name) else "label" if says_label(name) else "id"
    if is_text:  # numbers in a form that is not read stay, so that they are refused
        has_digit = re.match(r"\W{0,2}\d", cells[-1])
        is_numeric = has_digit or hides_numbers(cells[-12:], is_capture=True)
        is_truths = {cell.lower() for cell in cells} <= {"true", "false"}
        return None if is_truths or (is_numeric and len(set(cells)) > 1) else "text"
    trends = {_trend(column, may_restart=is_log) for column in columns if len(column) > 2}
    if not trends or None in trends or trends == {"constant"}:
        return None
    is_reading = names_a_reading(written)
    if written and not is_reading and (_says_time(name) or _says_count(name)):
        return "clock" if _says_time(name) else "counter"
    if is_reading or "constant" in trends or len(cells) - len(columns) < 7:
        return None
    if trends == {"count"}:
        return "counter"
    is_paced = is_log and not written and len(cells) > 16 and trends <= {"fixed", "steady", "count"}
    if is_paced or trends <= {"epoch", "fixed"}:
        return "clock"
    return "rising" if is_log else None


def column_roles(tables: Sequence[Columns], *, is_log: bool = False) -> dict[int, Role]:
    """Of the columns that are not plainly readings in all of these tables, which are alike."""
    table = tables[0]
    roles = {at: role for at in range(table.width) if (role := _role(tables, at, is_log))}
    if len(roles) == len(table.present):  # ramps alone are what was measured
        numbers = [at for at in roles if at not in table.texts and roles[at] != "label"]
        return {at: roles[at] for at in roles if at not in (numbers[1:] or numbers)}
    # Keys come before the readings: a whole number that stays put, before the label or the clock.
    keys = [at for at, role in roles.items() if role in ("clock", "text")]
    is_timed = is_log or "clock" in roles.values()
    if is_timed and not table.header and keys and keys[0] < table.width - 1:
        for at in range(keys[0]):
            changes = max(sum(a != b for a, b in pairwise(t.column(at))) for t in tables)
            if 8 * changes < len(table.head) and all(map(is_whole, table.column(at))):
                roles[at] = "id"
    return roles
