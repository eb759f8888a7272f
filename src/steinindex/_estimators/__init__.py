"""Validation and scikit-learn's conventions, around the maths of the layers below."""
