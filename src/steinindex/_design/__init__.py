"""The only code that knows how X is stored."""

from steinindex._design.design import Design

__all__ = ["Design"]
