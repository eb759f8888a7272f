"""Warnings that a user may want to filter."""


class NoSignalWarning(UserWarning):
    """Nothing in X explains y better than chance would."""
