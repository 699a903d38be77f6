"""Names of the independent random streams.

A stream's seed is derived from its value, so changing a value changes seeded results.
"""

# Sample splits
NUISANCE_FOLDS = "nuisance"
BOOSTING_VALIDATION = "stop"
STACKING_FOLDS = "stack"
EVALUATION_FOLDS = "held out"
TUNING_HOLDOUT = "holdout"
LEARNING_CURVE_SIZES = "sizes"
TEST_SAMPLE = "sample"
OVERLAP_CHECK = "overlap"

# Networks
NETWORK_FOLDS = "folds"
NETWORK_VALIDATION = "validation"
BATCH_ORDER = "order"
DROPOUT = "dropout"
INITIAL_WEIGHTS = "weights {role}"

# Markov chains
PROPENSITY_CHAIN = "propensity"
BART_CHAIN = "bart"
BCF_CHAIN = "bcf"
PERMUTATIONS = "permutations"
