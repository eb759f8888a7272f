"""Intervals, dates and the like, which may label strata, as lists of plain values."""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd


class Label(NamedTuple):
    type: type
    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]


# A datetime is also a date, so it comes first.
LABELS = {
    "interval": Label(pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "period": Label(pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "timestamp": Label(datetime.datetime, lambda value: [value.isoformat()], pd.Timestamp),
    "date": Label(datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "duration": Label(datetime.timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
}
