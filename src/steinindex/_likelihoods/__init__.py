"""How y scatters about its mean. Each likelihood scores a model's values η, of shape (n, outputs)."""

from steinindex._likelihoods.base import Likelihood, Profile
from steinindex._likelihoods.classes import Multinomial, class_contrasts
from steinindex._likelihoods.cox import Cox
from steinindex._likelihoods.inverse_links import INVERSE_LINKS
from steinindex._likelihoods.location import Capped, Gaussian, HeavyTailed
from steinindex._likelihoods.multivariate import MOST_OUTPUTS, Combinations
from steinindex._likelihoods.ordinal import Ordinal, class_probabilities
from steinindex._likelihoods.quasi import Amounts, Counts, Proportions, Quasi
from steinindex._likelihoods.response import LOSSES, SCALING_LOSSES, Response

__all__ = [
    "INVERSE_LINKS",
    "LOSSES",
    "MOST_OUTPUTS",
    "SCALING_LOSSES",
    "Amounts",
    "Capped",
    "Combinations",
    "Counts",
    "Cox",
    "Gaussian",
    "HeavyTailed",
    "Likelihood",
    "Multinomial",
    "Ordinal",
    "Profile",
    "Proportions",
    "Quasi",
    "Response",
    "class_contrasts",
    "class_probabilities",
]
