"""Models as arrays and JSON in an .npz file, with no pickle."""

from steinindex._model_files.archive import load, model_bytes, save

__all__ = ["load", "model_bytes", "save"]
