"""Every tuning constant of the search, with its reason.

Costs and prices are in units of twice a log likelihood, where a useless parameter gains 1 on average.
"""

from dataclasses import dataclass

import numpy as np

# Refinement

STEP_TOLERANCE = 0.005  # per parameter; a step that gains less is small beside the sampling error
STEP_LENGTHS = (1.0, 0.4, 0.1)  # a direction that fails all three is not worth more link fits
ROUGH_STEPS = 2  # between changes of support, where precision would be wasted
FINAL_STEPS = 20  # ample: most fits converge in five
START_BLUR = 0.25  # gives a start 12 knots; with more, a link on clustered indices turns into a staircase and stalls
MIXING_DAMPING = 0.01  # keeps indices from drifting into each other where the link cannot tell their rotation

# Choice of support, rank and number of indices

CANDIDATES = 20  # columns examined exactly in each round, beside as many as are active
MOST_ROUNDS = 12  # the support may double in each
ROWS_PER_COLUMN = 3  # the fewest that a short list needs; with fewer it would interpolate
STALL = 0.05  # per parameter; a round that gains less only trades columns at the margin
MOST_PARAMETERS = 1200  # a step costs n times the square of this; larger supports are left to shrinkage
MOST_INDICES = 8  # the limit of n_components="auto"; no smooth link can be learnt in more
INDEX_PRICE = 4.0  # beyond its columns and link: pays for the choice among starts
LEAST_PROMISE = 12.0  # a further index and its link cost about twice this, so weaker starts are not refined
LEAST_INDEX_SPREAD = 0.005  # least eigenvalue of the indices' correlation; below it one index repeats others
RANK_MARGIN = 1.5  # noise has singular values up to √rows + √columns, give or take less than this
RANK_PROMISE = 0.8  # of a rank's price: about what noise shows, so a smaller singular value is not tried
POOR_RANK_FIT = 6.0  # times its price; a low-rank fit that gains less may hide its next rank behind a blurred link
SPARE_RANK = 10.0  # times its price; a rank that seems worth more is kept without a refit, even on correlated entries
MOST_RANK_SHARE = 0.6  # parameters per row, past which a low-rank fit is too loosely held to refine
PLAIN_CURVE = 0.25  # per row; a curve that gains so much needs no closer comparison with a line
CURVE_PRICE = 4.0  # a straight link gains as much from a curve about one time in fifty
RIVAL_REBATE = 0.3  # the share of a price that is a margin of safety, beyond what noise typically gains
HOPELESS = 100.0  # a start this far behind the best after a round is dropped
CLEAR_GAIN = 25.0  # beyond twice the price; a fit that gains so much is not a near miss, so the search stops looking


@dataclass(frozen=True)
class Effort:
    """How hard to look for one index. Each level runs only if the fit is still poor after the one before."""

    columns: int  # in the second moment, which costs n times the square of this
    beam: int  # supports kept at each size
    starts: int  # refined side by side
    discounts: tuple[float, ...]  # on a column's price in the first rounds, while the direction is still vague
    restarts: int  # rounds of trying single further columns while the fit is poor


EFFORTS = (
    Effort(columns=0, beam=0, starts=2, discounts=(), restarts=0),
    Effort(columns=256, beam=64, starts=4, discounts=(0.5, 0.7), restarts=1),
    Effort(columns=1024, beam=700, starts=48, discounts=(0.7, 0.7), restarts=3),
)
START_ROWS = 20_000  # starts times rows; with more rows the statistics rank the starts well, and each costs more
FEW_COLUMNS = 24  # up to this many, a score test sees every column at once, and harder search finds nothing more
FEW_COLUMNS_EFFORTS = (EFFORTS[0], Effort(columns=FEW_COLUMNS, beam=32, starts=2, discounts=(0.5,), restarts=0))
NEIGHBOURS = 8  # tried in each round of restarts
KEPT_PER_SIZE = 64  # from the beam; the rest are variations on these
LARGEST_START = 10  # columns; refinement finds the rest from there
START_DISCOUNT = 0.5  # on a column's price: a moment understates its gain, and false ones are dropped later
START_RANK = 4  # the most that a start has; the search raises it from there
WHITENING_RIDGE = 0.02  # so that nearly collinear columns do not make an eigenvector of noise
OVERSTATED = 4.0  # times its self-normalised statistic, past which a start owes its own to a few rows
OLD_COLUMN_GAIN = 3.0  # what a column already in use adds to the best of many starts by chance
ALIKE_COSINE = 0.75  # two starts this close end at the same fit, so one will do
REPEAT_COSINE = 0.9  # a new index this close to the old ones starts from what is new in it
MOMENT_CLIP = 3.0  # standard deviations; products of heavy-tailed columns are otherwise ruled by single rows
PROBE_CLIP = 1.6  # likewise for residuals: unclipped, a wide search finds the columns that suit the few largest
POWER_RANK = 3  # kept in each step, which removes most of the noise
POWER_SHIFT = 0.3  # share of the last iterate added, so that the iteration cannot flip to the opposite curvature
POWER_STEPS = 12  # for low-rank second-order starts; each costs two passes

# Noise

STRATA = (
    0.05,
    0.15,
    0.3,
    0.5,
    0.7,
    0.85,
    0.95,
)  # quantiles of the fitted values; close at the ends, where noise differs most
LIKELIHOOD_PRICE = 2.0  # what a less usual variance function or inverse link must gain
CAP = 3.0  # times its mean, which an exponential amount exceeds one time in twenty
LEAST_KURTOSIS = 4.0  # normal noise has 3; below this a heavy-tailed likelihood could save little, and is not fitted
NEGLIGIBLE_NOISE = 1e-4  # as a share of the variance of y; below it residuals are the spline's own error
MOST_OUTLIERS = 0.2  # a larger share of the rows is a part of y's distribution

# Terms

KNOTS_PER_ROOT = 2.0  # times the cube root of the rows, which is how fast a rough curve can be resolved
MOST_KNOTS = 20  # more add time, and no accuracy on real tables

# Choice between candidates

FOLDS = 5  # each trains on enough rows to resemble the whole fit, at five times the cost
SIGNAL_MARGIN = 1.1  # standard errors by which the constant must be beaten; noise does so about one time in twenty
MARGIN = 0.5  # likewise for any other candidate, where a wrong choice costs only a little accuracy
ROWS_FOR_ONE_STEP = 5  # per parameter; with fewer, a fit moves too far without a row for one Newton step to follow
ROWS_PER_LEVEL = 5  # a test set's own level is shrunk as by this many rows, so that one of a single row still tests
GAIN_CAPS = (0.99, 0.9, 0.7, 0.4)  # quantiles of the rows' gains
CHEAP_PRICE = 0.5  # per row; a search that costs less cannot have explained much of the noise
LEFTOVER_LIMIT = 4.0  # standard deviations; wide, because even mild correlation widens the spread
LEFTOVER_SIGNAL = 2.0  # likewise; more than this is worth a dense refinement
DECISIVE = 2.0  # times its price that the weakest column must be worth for shrinkage not to be tried
FEW_ROWS = 200  # below about this many, heavy tails let a search gain more from noise than its price assumes
LEAST_ROWS_OF_EVIDENCE = 15  # that dependent rows are taken to be worth; fewer could select nothing

# Rotation

LEAST_ANGLE = 0.3  # least singular value of an oblique rotation; below it two components would be hard to tell apart
SPARSER = 0.9  # a rotation must cut the visible entries to this share, or exact zeros are better kept
VISIBLE = 0.05  # of a direction's largest entry; a reader takes smaller ones for zero

# Shrinkage

SEEN_MARGIN = 1.1  # how much worse than held-out rows the training rows may fit by chance
BLEND_PRIOR = (0.5, 0.5)  # shares of ridge and lasso; few rows cannot estimate better ones
BLEND_SPREAD = 0.25  # their prior standard deviation
TALL_ROWS = 10  # rows per column, beyond which shrinkage hardly flatters the training rows
RIDGE_PENALTIES = np.geomspace(1e-10, 1e2, 49)  # times the largest eigenvalue; spectra need the smallest
RIDGE_STEPS = 150  # two passes each; stopping sooner only shrinks a little more
RIDGE_ENTRIES = 2**25  # the most numbers kept in Krylov vectors
MOST_DENSE_PARAMETERS = 600  # refined through the link; each step costs n times the square of this
MOST_ENTRIES = 2**26  # gathered for that; with more rows the sparse search can afford every useful column
LEAST_PLAUSIBILITY = 0.05  # likelihood ratio below which a penalty is left out of the average
LASSO_SEGMENTS = 8  # of the path; it stops after the one in which the held-out error turns up
LASSO_SLACK = 0.02  # a column that exceeds the penalty by less would get a negligible coefficient
LASSO_PENALTIES = 25  # about a fifth apart; the average over plausible ones fills the gaps
LASSO_DEPTHS = (1e-3, 1e-2)  # the least penalty over the greatest, for tall X and for wide X, which interpolates sooner
LASSO_COLUMNS = 100  # in the first working set
MOST_LASSO_COLUMNS = 1000  # a lasso that needs more is no better than ridge
