"""The spans of time that an aggregate sees."""

from dataclasses import dataclass
from datetime import timedelta

UNITS = {
    "DAY": ("d", timedelta(days=1)),
    "HOUR": ("h", timedelta(hours=1)),
    "MINUTE": ("m", timedelta(minutes=1)),
    "SECOND": ("s", timedelta(seconds=1)),
    "MILLISECOND": ("ms", timedelta(milliseconds=1)),
}
"""Each keyword's suffix in generated names, and its length; longest first."""


def _in_units(duration: timedelta) -> tuple[int, str, str]:
    """The count, keyword and suffix of a duration in the largest unit that divides it."""
    if not isinstance(duration, timedelta):
        raise TypeError(f"a duration is a datetime.timedelta, not {duration!r}")
    for keyword, (suffix, length) in UNITS.items():
        if duration >= timedelta() and not duration % length:
            return duration // length, keyword, suffix
    raise ValueError(f"a duration is a whole number of milliseconds and not negative, unlike {duration!r}")


def _sql(duration: timedelta) -> str:
    count, keyword, _ = _in_units(duration)
    return f"{count} {keyword}S"


def _clause(keyword: str, duration: timedelta | None) -> str:
    return f" {keyword} {_sql(duration)}" if duration else ""


def _label(kind: str, *durations: timedelta | None) -> str:
    lengths = (_in_units(duration) for duration in durations if duration)
    return "_".join([kind, *(f"{count}{suffix}" for count, _, suffix in lengths)])


@dataclass(frozen=True)
class RollingWindow:
    """Ends `delay` before the time that is asked for. With a `window_duration` of None it has no start."""

    window_duration: timedelta | None
    delay: timedelta | None = None

    def to_sql(self) -> str:
        duration = "UNBOUNDED" if self.window_duration is None else _sql(self.window_duration)
        return f"ROLLING ({duration}){_clause('DELAY', self.delay)}"

    def label(self) -> str:
        kind = "rolling_unbounded" if self.window_duration is None else "rolling"
        return _label(kind, self.window_duration, self.delay)


@dataclass(frozen=True)
class TumblingWindow:
    """The latest complete window. Windows do not overlap, and are aligned to `offset` after the Unix epoch."""

    window_duration: timedelta
    delay: timedelta | None = None
    offset: timedelta | None = None

    def to_sql(self) -> str:
        return f"TUMBLING ({_sql(self.window_duration)}{_clause('OFFSET', self.offset)}){_clause('DELAY', self.delay)}"

    def label(self) -> str:
        return _label("tumbling", self.window_duration, self.delay)


@dataclass(frozen=True)
class SlidingWindow:
    """The latest complete window. One ends every `slide_duration`, aligned to `offset` after the Unix epoch."""

    window_duration: timedelta
    slide_duration: timedelta
    delay: timedelta | None = None
    offset: timedelta | None = None

    def to_sql(self) -> str:
        grid = f"EVERY {_sql(self.slide_duration)}{_clause('OFFSET', self.offset)}"
        return f"SLIDING ({_sql(self.window_duration)} {grid}){_clause('DELAY', self.delay)}"

    def label(self) -> str:
        return _label("sliding", self.window_duration, self.slide_duration, self.delay)


Window = RollingWindow | TumblingWindow | SlidingWindow
