"""Warnings that a user may want to filter."""

import warnings

from steinindex._common.threads import SharedSetting


class NoSignalWarning(UserWarning):
    """Nothing in X explains y better than chance would."""


class OutlierWarning(UserWarning):
    """Some values lie so far from all others that they were not taken at their word, or were extrapolated to."""


NO_SIGNAL_IGNORED = SharedSetting(lambda: warnings.catch_warnings(action="ignore", category=NoSignalWarning))
