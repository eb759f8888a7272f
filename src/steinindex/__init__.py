"""Index models, y = f(Bᵀx) + noise, with an unknown link f and a sparse or low-rank B."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `steinindex --help` does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
