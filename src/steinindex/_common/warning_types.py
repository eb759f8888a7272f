"""Warnings that a user may want to filter."""


class NoSignalWarning(UserWarning):
    """Nothing in X explains y better than chance would."""


class OutlierWarning(UserWarning):
    """Some values lie so far from all others that they were not taken at their word, or were extrapolated to."""
