"""Every tuning constant of the search, with its reason.

Costs and penalties are in units of twice a log likelihood, where a useless parameter gains 1 on average.
"""

from dataclasses import dataclass

# Refinement

STEP_TOLERANCE = 0.005  # per parameter; a step that gains less is small beside the sampling error
CRAWL = 0.05  # per parameter; after a step that gains less, the rest would be negligible or very slow
STEP_LENGTHS = (1.0, 0.4, 0.1)  # a direction that fails all three is not worth more link fits
ROUGH_STEPS = 2  # between changes of support, where precision would be wasted
FINAL_STEPS = 20  # ample: most fits converge in five
START_ERROR = 0.25  # gives a start 12 knots; with more, a link on clustered indices turns into a staircase and stalls
COARSE_ERROR = 0.25  # likewise while the columns of several indices come and go, which makes each step far cheaper
COARSE_LOSS = 0.1  # per row, against the whole link; a coarse one that loses more may misplace or hide a column
MIXING_DAMPING = 0.01  # keeps indices from drifting into each other where the link cannot tell their rotation

# Choice of support, rank and number of indices

CANDIDATES = 20  # columns examined exactly in each round, beside as many as are active
MOST_ROUNDS = 12  # the support may double in each
ROWS_PER_COLUMN = 3  # the fewest that a short list needs; with fewer it would interpolate
STALL = 0.05  # per parameter; a round that gains less only trades columns at the margin
MOST_PARAMETERS = 1200  # a step costs n times the square of this; larger supports are left to shrinkage
MOST_INDICES = 8  # the limit of n_components="auto"; no smooth link can be learnt in more
INDEX_PENALTY = 4.0  # beyond its columns and link: pays for the choice among starts
LEAST_PROMISE = 12.0  # a further index and its link cost about twice this, so weaker starts are not refined
LEAST_INDEX_SPREAD = 0.005  # least eigenvalue of the indices' correlation; below it one index repeats others
MORE_THAN_DETAIL = 0.1  # of the null deviance; a finer link in the same indices could not explain so much
RANK_MARGIN = 1.5  # noise has singular values up to √rows + √columns, give or take less than this
RANK_PROMISE = 0.8  # of a rank's penalty: about what noise shows, so a smaller singular value is not tried
POOR_RANK_FIT = 6.0  # times its penalty; a low-rank fit that gains less may hide its next rank behind a blurred link
SPARE_RANK = 10.0  # times its penalty; a rank that seems worth more is kept without a refit, even on correlated entries
MOST_RANK_SHARE = 0.6  # parameters per row, past which a low-rank fit is too loosely held to refine
PLAIN_CURVE = 0.25  # per row; a curve that gains so much needs no closer comparison with a line
CURVE_PENALTY = 4.0  # a straight link gains as much from a curve about one time in fifty
SAFETY_SHARE = 0.3  # the share of a penalty that is a margin of safety, beyond what noise typically gains
HOPELESS = 100.0  # a start this far behind the best after a round is dropped
CLEAR_GAIN = 25.0  # beyond twice the penalty; a fit that gains so much is not a near miss, so the search stops looking


@dataclass(frozen=True)
class Effort:
    """How hard to look for one index. Each level runs only if the fit is still poor after the one before."""

    columns: int  # in the second moment, which costs n times the square of this
    beam: int  # supports kept at each size
    starts: int  # refined side by side
    leniencies: tuple[
        float, ...
    ]  # factors on a column's penalty in the first rounds, while the direction is still vague
    restarts: int  # rounds of trying single further columns while the fit is poor


EFFORTS = (
    Effort(columns=0, beam=0, starts=2, leniencies=(), restarts=0),
    Effort(columns=256, beam=64, starts=4, leniencies=(0.5, 0.7), restarts=1),
    Effort(columns=1024, beam=700, starts=48, leniencies=(0.7, 0.7), restarts=3),
)
START_ROWS = 20_000  # starts times rows; with more rows the statistics rank the starts well, and each costs more
FEW_COLUMNS = 24  # up to this many, a score test sees every column at once, and harder search finds nothing more
FEW_COLUMNS_EFFORTS = (EFFORTS[0], Effort(columns=FEW_COLUMNS, beam=32, starts=2, leniencies=(0.5,), restarts=0))
SECOND_ORDER_PROBES = 3  # combinations of several outputs in whose second moments a start is sought
PROBE_ENTRIES = 2**15  # of the second moments from which those are chosen
NEIGHBOURS = 8  # tried in each round of restarts
KEPT_PER_SIZE = 64  # from the beam; the rest are variations on these
LARGEST_START = 10  # columns; refinement finds the rest from there
START_LENIENCY = 0.5  # on a column's penalty: a moment understates its gain, and false ones are dropped later
DISCRIMINANT_COLUMNS = 200  # with the largest trends, among which a start for many outputs selects
START_RANK = 4  # the most that a start has; the search raises it from there
WHITENING_RIDGE = 0.02  # so that nearly collinear columns do not make an eigenvector of noise
OVERSTATED = 4.0  # times its self-normalised statistic, past which a start owes its own to a few rows
OLD_COLUMN_GAIN = 3.0  # what a column already in use adds to the best of many starts by chance
ALIKE_COSINE = 0.75  # two starts this close end at the same fit, so one will do
REPEAT_COSINE = 0.9  # a new index this close to the old ones starts from what is new in it
MOMENT_CLIP = 3.0  # standard deviations; products of heavy-tailed columns are otherwise ruled by single rows
PROBE_CLIP = 1.6  # likewise for residuals: unclipped, a wide search finds the columns that suit the few largest
PRODUCT_COLUMNS = 10  # among which three are sought, if the fit is clear already
TRIPLE_OPERATIONS = 1e9  # rows times the cube of the columns, if it is not
REFLECTIONS = 300  # for an even link at three rows a column; more rows need fewer
EVEN_EVIDENCE = 20.0  # times the root of the columns; by chance a rising and a falling link differ by up to half this
EDGE_MARGIN = 3.0  # in the units of Tracy and Widom, by which the ends of a spectrum of noise seldom differ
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
LIKELIHOOD_PENALTY = 2.0  # what a less usual variance function or inverse link must gain
CAP = 3.0  # times its mean, which an exponential amount exceeds one time in twenty
LEAST_KURTOSIS = 4.0  # normal noise has 3; below this a heavy-tailed likelihood could save little, and is not fitted
SAME_NOISE = 0.7  # of the deviance; a third index that leaves more does not change which likelihood suits
NEGLIGIBLE_NOISE = 1e-4  # as a share of the variance of y; below it residuals are the spline's own error
MOST_OUTLIERS = 0.2  # a larger share of the rows is a part of y's distribution

# Terms

KNOTS_PER_ROOT = 2.0  # times the cube root of the rows, which is how fast a rough curve can be resolved
FUNCTIONS_PER_ROW = 1.2  # of all terms together; more cost time and gain nothing on real tables
FEWEST_FUNCTIONS = 200  # that there is always room for
SCREENING_ROUNDS = 3
MOST_KNOTS = 20  # more add time, and no accuracy on real tables

# The index model and the stack

SIGNAL_LEVEL = 0.05  # of the test that there is a signal to report
SIGNAL_MARGIN = 1.1  # standard errors of held-out loss; chance gains so much about one time in twenty
BOOTSTRAP_DRAWS = 48  # the shares are then within a few hundredths of their limit
HEAD_START = 4.0  # degrees of freedom, for ridge; the best of several freer members leads on few rows by about this
MANY_COLUMNS = 40  # with fewer, the whole stack is cheap, and a short list is never taken to be beyond doubt
DECISIVE = 2.0  # times its penalty that the weakest column of such a list must be worth
UNRELATED = 2.0  # the most for the mean χ² of the other columns with its indices; it is 1 for independent ones
TALL_ROWS = 10  # per parameter, from which a fit has too little freedom to flatter its own rows much
FOLDS = 5  # each trains on enough rows to resemble the whole fit, at five times the cost
ROWS_FOR_ONE_STEP = 5  # per parameter; with fewer, a fit moves too far without a row for one Newton step to follow
ROWS_PER_LEVEL = 5  # a test set's own level is shrunk as by this many rows, so that one of a single row still tests
GAIN_CAPS = (0.99, 0.9, 0.7, 0.4)  # quantiles of the rows' gains
PARSIMONIOUS = 0.5  # per row; a search that costs less cannot have explained much of the noise
LEFTOVER_LIMIT = 4.0  # standard deviations; wide, because even mild correlation widens the spread
LEFTOVER_SIGNAL = 2.0  # likewise; more than this is worth a dense refinement
PLAIN_INDICES = 2  # a fit that needs more may be following a link of many, however sure its columns are
DF_PER_VARIANCE = 0.3  # what fitting the variance of a term, or the width of an axis, spends on real tables
DF_OF_WARPS = 2.0  # likewise for the stretch within the few axes of a kernel that matter
DF_PER_INDEX = 6.0  # likewise for choosing a further index and its columns
PRIOR_DF = 0.5  # likewise for the prior of a shrunk fit
FEW_ROWS = 200  # below about this many, heavy tails let a search gain more from noise than its penalty assumes
LEAST_ROWS_OF_EVIDENCE = 15  # that dependent rows are taken to be worth; fewer could select nothing

# Very many rows

SEARCHED_ROWS = 8000  # in a first sample; a search then sees whatever explains half a percent of the noise
SEARCHED_ROWS_PER_COLUMN = 50  # so that a shrunk fit to all the rows has little need of its prior
FAR_SHARE = 0.01  # of a sample; so many rows whose y stands apart are added to it, so that it can judge them
FINISHING_STEPS = 6  # at most; one or two are usual
FINISHED = 0.1  # per parameter; a further step that would gain less is small beside the sampling error
LEAST_MISSED = 0.002  # of what the model explains; a smaller effect is not worth the search of a larger sample
KERNEL_ROWS = 60_000  # with more, a kernel's error is that of its few centres, not of its rows

# Rotation

LEAST_ANGLE = 0.3  # least singular value of an oblique rotation; below it two components would be hard to tell apart
SPARSER = 0.9  # a rotation must cut the visible entries to this share, or exact zeros are better kept
VISIBLE = 0.05  # of a direction's largest entry; a reader takes smaller ones for zero

# Shrinkage

# The most sweeps of expectation propagation in each round of linearising the link. Among like columns it may never
# settle, and most fits stop gaining after two or three rounds.
SWEEPS = (25, 8, 8, 8, 8, 8)
FOLD_SWEEPS = (9, 4)  # a fold only has to score the fit
SHARE_SPREAD = 0.2  # the prior standard deviation of the mixture's share beside ridge; few rows cannot tell more
USEFUL_AXIS = 3.0  # standard errors by which a further combination of the outputs must be predicted
MOST_RANK = 4000  # of a design that is rotated to its eigenbasis, which costs the cube of this
MOST_OPERATIONS = 1e11  # for its Gram matrix; a larger design gets a ridge fit, from passes over X
KRYLOV_STEPS = 50  # two passes each; stopping sooner only shrinks a little more
MOST_DENSE_PARAMETERS = 600  # of several indices that are refined through the link; a step costs n times its square
MOST_ENTRIES = 2**26  # of any matrix that is held in memory beside X

# The kernel

MOST_AXES = 32  # columns or factors in the kernel; on real tables the terms do as well for the rest
FACTOR_ROUNDS = 4  # each divides the noise in a factor severalfold
LEAST_UNIQUENESS = 0.05  # of a column's variance, so that two near copies do not become a factor
CLEAR_FACTOR = 4.0  # times the largest eigenvalue of noise; a factor then keeps most of its spread in new rows
AXIS_KNOTS = 18
BY_RANK = 0.6  # the share of an axis's first warp that follows its ranks
BANDWIDTH = 1.5  # times the mean distance of a row from the middle; the kernel is then mostly of low orders
CENTRES = 384  # a third as many cost 0.005 of R² on real tables
ROWS_FOR_CENTRES = 4000  # past which the centres grow as the root of the rows
MORE_CENTRES = 2  # times as many, at most
MOST_KERNEL_PARAMETERS = 1024  # over all outputs
WIDTH_ROUNDS = 5  # at most; sharp thresholds need them all, and smooth tables stop after two
WIDTH_GAIN = 0.5  # per axis; a round that gains less evidence has only followed noise
ROWS_FOR_WIDTHS = 4000
CENTRES_FOR_WIDTHS = 1 / 3  # of the centres; further rounds gain more than further centres do
GRADIENT_ROWS = 128
FIRST_STRETCH = 0.45  # the power of an axis's share of the variance that gives its first width
STRETCH = 0.5  # likewise of an interval's mean squared change, which makes the prior that of total variation
LEAST_STRETCH = 0.1  # of an axis's whole width, spread evenly so that no interval closes for good
LEAST_IMPORTANCE = 0.05  # shared by all columns, so that one which acts only with others can show itself
