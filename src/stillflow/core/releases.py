"""The TensorFlow release being imitated, and the table of what changed between releases."""

import re
from typing import NamedTuple

Release = tuple[int, int]

DEFAULT: Release = (1, 15)
_LAST_PATCH: dict[Release, int] = {
    **{(0, minor): patch for minor, patch in enumerate([0, 0, 1, 0, 0, 0, 0, 1], start=5)},
    **{(1, minor): patch for minor, patch in enumerate([1, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 0, 3, 2, 0, 5])},
    (2, 0): 0,
}
ALL = tuple(_LAST_PATCH)

_selected = DEFAULT


def parse(text: str) -> Release:
    """Reads a release such as `1.7`, `0.12.1` or `1.x`. A bare major number means its last release."""
    if match := re.fullmatch(r"(\d+)(?:\.x|\.(\d+)(?:\.\d+\S*)?)?", text.strip()):
        major, minor = match.groups()
        if found := [r for r in _LAST_PATCH if r[0] == int(major) and (minor is None or r[1] == int(minor))]:
            return max(found)
    raise ValueError(f"stillflow runs TensorFlow 0.5 to 0.12, 1.0 to 1.15 and 2.0, and {text!r} is none of them")


def select(release: Release) -> None:
    global _selected
    _selected = release


def version(release: Release | None = None) -> str:
    """What `tf.__version__` says in a release, or in the selected one."""
    major, minor = release or _selected
    return f"{major}.{minor}.{_LAST_PATCH[major, minor]}"


class Behaviour(NamedTuple):
    """Something that a span of releases does. It is true while one of them is selected."""

    first: Release = min(_LAST_PATCH)
    last: Release = max(_LAST_PATCH)

    def __bool__(self) -> bool:
        return self.first <= _selected <= self.last


VERSION_2 = Behaviour(first=(2, 0))
"""The top level has the names of `compat.v2`, and programs start in eager mode."""

# Results
DIVISION_TRUNCATES = Behaviour(last=(0, 12))
INTEGERS_HAVE_GRADIENTS = Behaviour(last=(1, 8))
GATHER_ND_GRADIENTS_ARE_DENSE = Behaviour(last=(1, 4))
REUSE_CAN_BE_TURNED_OFF = Behaviour(last=(1, 0))
"""On returning to a scope object."""
NO_AXES_JOIN_ALL_STRINGS = Behaviour(last=(0, 12))
TOP_K_REFUSES_UNKNOWN_TARGETS = Behaviour(last=(1, 12))
PACKING_CASTS = Behaviour(first=(1, 8))
EQUALITY_IS_ASSERTED_AT_ONCE = Behaviour(first=(1, 4))
COMPARISONS_ARE_ASSERTED_AT_ONCE = Behaviour(first=(1, 15))
REVERSE_TAKES_A_MASK = Behaviour(last=(0, 12))
DEFAULT_INITIALIZER_IS_UNIT_SCALING = Behaviour(last=(0, 12))
REPEATED_ROWS_UPDATE_SEPARATELY = Behaviour(last=(0, 12))
TENSOR_AVERAGES_ARE_DEBIASED = Behaviour(first=(0, 12), last=(0, 12))
INFINITE_NORM_SPARES_FINITE_ENTRIES = Behaviour(last=(1, 10))
INFINITE_NORM_IS_AN_ERROR = Behaviour(first=(1, 11), last=(1, 13))
MIXED_GRADIENTS_STAY_SPARSE = Behaviour(last=(1, 14))
ADADELTA_STEPS_BY_THE_NEW_MEAN = Behaviour(last=(1, 4))
UNKNOWN_RANK_IS_A_MATRIX = Behaviour(last=(1, 13))
"""In a product with a matrix."""
VARIANCE_SCALING_IS_UNCORRECTED = Behaviour(last=(1, 9))
WEIGHTED_CROSS_ENTROPY_TAKES_LOGITS_FIRST = Behaviour(last=(0, 12))
MAX_NORM_SPANS_ALL_AXES_BUT_ONE = Behaviour(last=(1, 2))
"""`embedding_lookup` clips a whole row of a matrix of ids as one vector."""
ELEMENTS_PAIR_WITH_THEMSELVES = Behaviour(last=(1, 5))
"""In `losses.mean_pairwise_squared_error`."""
HISTOGRAMS_BIN_IN_DOUBLE = Behaviour(first=(1, 5))
CLIPPING_BY_NORM_DENSIFIES = Behaviour(last=(1, 12))
CLIPPING_BY_VALUE_DENSIFIES = Behaviour(last=(1, 13))
LEAKY_RELU_IS_A_MAXIMUM = Behaviour(last=(1, 12))
MNIST_BATCHES_SPAN_EPOCHS = Behaviour(first=(1, 1))
MNIST_SEEDS_NUMPY = Behaviour(first=(1, 2))
DENSIFYING_STOPS_GRADIENTS = Behaviour(last=(1, 13))
SUMS_DROP_NEGATIVE_WEIGHTS = Behaviour(last=(1, 7))
LOSS_FUNCTIONS_TAKE_LOGITS_FIRST = Behaviour(last=(0, 12))
DECODING_GIVES_NO_LENGTHS = Behaviour(last=(1, 1))
ATTENTION_HAS_NO_STATE = Behaviour(last=(1, 4))
CTC_BEAMS_ARE_UNNORMALIZED = Behaviour(last=(1, 10))
FROZEN_LAYERS_UPDATE = Behaviour(last=(1, 5))
FIRST_DISTRIBUTIONS = Behaviour(last=(1, 0))
"""The distributions of before their rewrite, which differ in some results, in how they draw, and in op counts."""
MANY_CLASSES_HAVE_AN_AUC = Behaviour(first=(1, 0), last=(1, 0))
METRICS_HAVE_THEIR_FIRST_FORM = Behaviour(last=(0, 12))
"""Weights broadcast from the last axis, and the rows of a confusion matrix are the predictions."""
ABSENT_CLASSES_LOWER_THE_IOU = Behaviour(last=(1, 4))
SCORES_MUST_BE_PROBABILITIES = Behaviour(first=(1, 4))
STATES_ARE_TUPLES = Behaviour(first=(0, 11))
CELLS_OWN_THEIR_WEIGHTS = Behaviour(first=(1, 2))
CALLS_ARE_CONVERTED = Behaviour(first=(1, 14))
"""AutoGraph converts the `call` of a program's own layers."""
ADJUSTED_IMAGES_KEEP_THEIR_DTYPE = Behaviour(first=(1, 15))
"""`per_image_standardization` and `adjust_gamma` convert integers to the scale of floats, and back."""
OVERLAP_AT_THE_THRESHOLD_SUPPRESSES = Behaviour(first=(1, 15))
CENTRAL_MARGINS_ARE_UNIT_FRACTIONS = Behaviour(last=(1, 0))
UPSAMPLING_IS_CENTRED = Behaviour(first=(1, 15))
CONTRIB_HAS_OWN_LAYERS = Behaviour(last=(0, 12))
"""The functions of `contrib.layers` do not yet call `tf.layers`."""
SLIM_HAS_ITS_OWN_LOOPS = Behaviour(last=(0, 12))
"""Its evaluation runs the initial op, and a global step of None means the default one."""
BATCH_NORM_IS_FUSED = Behaviour(first=(1, 4))
KERAS_OPTIMIZERS_HAVE_THEIR_FIRST_FORM = Behaviour(last=(1, 13))
KERAS_TRAINS_IN_ITS_FIRST_FORM = Behaviour(last=(1, 12))
"""Every average is over samples, activity penalties are not, and a lone epoch has its heading."""
KERAS_COUNTS_NONZERO_WEIGHTS = Behaviour(last=(1, 10))
KERAS_CROSS_ENTROPY_ALWAYS_CLIPS = Behaviour(last=(1, 13))
KERAS_HINGE_TAKES_LABELS_AS_THEY_ARE = Behaviour(last=(1, 13))
KERAS_DIVIDES_LOSSES_BY_WEIGHTS = Behaviour(last=(1, 13))
"""In 1.13 that leaves out loss objects and the mean squared error."""
SAMPLE_WEIGHTS_REPLACE_CLASS_WEIGHTS = Behaviour(last=(1, 13))
FROZEN_LAYERS_MAKE_FROZEN_VARIABLES = Behaviour(last=(1, 13))
WRAPPERS_SET_THEIR_LAYERS_TRAINABLE = Behaviour(last=(1, 13))
LAYERS_KEEP_TRAINING_TO_THEMSELVES = Behaviour(last=(1, 14))
"""A call's `training` reaches the layers within only as an argument."""
LAMBDA_LAYERS_KEEP_VARIABLES = Behaviour(first=(1, 14))
HPARAMS_PRINT_AS_SETTINGS = Behaviour(first=(1, 14))
RESNET_HAS_ITS_FIRST_NAMES = Behaviour(last=(1, 14))
KERAS_SHUFFLES_AFRESH = Behaviour(first=(1, 13), last=(1, 15))
"""Each epoch's order starts from the unshuffled one, and the validation data is always shuffled."""
COSINE_LOSS_IS_A_MEAN = Behaviour(last=(1, 4))
COSINE_LOSS_IS_POSITIVE = Behaviour(first=(1, 14), last=(1, 15))
FORESTS_GIVE_VARIANCES = Behaviour(first=(1, 4))
KMEANS_GIVES_ITS_CENTERS = Behaviour(first=(1, 4), last=(1, 4))
PREDICTIONS_ARE_ITERABLE = Behaviour(first=(0, 12))
FLAGS_ARE_READ_BY_ARGPARSE = Behaviour(last=(1, 4))
SHUFFLE_FILLS_FROM_THE_BACK = Behaviour(last=(1, 5))
SHUFFLE_REOPENS_ITS_INPUT = Behaviour(first=(1, 6))
ENDLESS_REPEAT_OPENS_ITS_INPUT_LATE = Behaviour(last=(1, 10))
FIXED_SHUFFLE_USES_ONE_SEED = Behaviour(last=(1, 12))
SHUFFLES_COUNT_EPOCHS_BY_PLACE = Behaviour(first=(1, 14))
"""By where in the pipeline they are read, so that two branches which read one shuffle get the same order."""
STAGES_MERGE = Behaviour(first=(1, 13))
"""A dataset's `shuffle` with its `repeat`, and `map` with `batch`. Stages that change nothing are taken out."""
LISTED_FILES_ARE_SHUFFLED = Behaviour(first=(1, 8))
DATASET_FUNCTIONS_ARE_CONVERTED = Behaviour(first=(1, 15))

# Names
NAMES_IGNORE_CASE = Behaviour(first=(1, 9))
OPERATOR_ADDS_WITH_V2 = Behaviour(first=(1, 15))
SPARSE_SHAPE_IS_A_TENSOR = Behaviour(last=(0, 12))
RECURRENT_NAMES_ARE_CAPITALIZED = Behaviour(last=(0, 12))
DEFAULT_CELL_SCOPES_ARE_NUMBERED = Behaviour(first=(1, 5))
LEARN_HEADS_HAVE_SCOPES = Behaviour(first=(1, 1))
"""The models of contrib.learn make their optimizers' variables in the scope of their head."""
LEARN_COMBINES_IN_A_MODEL_FN = Behaviour(first=(1, 0))
"""Both combined models of contrib.learn are built alike, which shows in the names of their optimizers' variables."""
SLOTS_FOLLOW_THE_NAME_SCOPE = Behaviour(last=(0, 12))
BETA_PRECEDES_GAMMA = Behaviour(last=(1, 3))
CONV2D_IS_CONVOLUTION = Behaviour(last=(1, 7))
"""In `contrib.layers` they are one function, with one name and one entry in an argument scope."""
OUTPUTS_ARE_NAMED_BY_NAME_SCOPE = Behaviour(last=(1, 3))

# Files
FILES_READ_BYTES = Behaviour(last=(1, 0))
"""Whatever the mode, `read` gives bytes and `readline` gives text."""
BIDIRECTIONAL_SAVES_A_LIST = Behaviour(last=(1, 15))
CHECKPOINTS_ARE_SINGLE_FILES = Behaviour(last=(0, 11))
SAVERS_FILENAME_IS_A_CONSTANT = Behaviour(last=(1, 12))
SAVERS_RESTORE_ONE_BY_ONE = Behaviour(last=(1, 5))

# Seeds, and the op counts that they follow
ZERO_SEEDS_ARE_REPLACED = Behaviour(first=(1, 1))
SMALL_FILLS_ARE_CONSTANTS = Behaviour(first=(1, 8))
ALL_FILLS_ARE_CONSTANTS = Behaviour(last=(1, 5))
VARIABLE_PRECEDES_ITS_INITIALIZER = Behaviour(last=(0, 12))
INITIALIZED_VALUE_IS_A_BRANCH = Behaviour(first=(1, 1))
INITIAL_VALUES_ARE_GUARDED = Behaviour(first=(1, 3))
CROSS_ENTROPY_STOPS_LABELS = Behaviour(first=(1, 5))
DROPOUT_FLOORS_THE_NOISE = Behaviour(last=(1, 13))
DROPOUT_TAKES_A_RATE = Behaviour(first=(1, 13))
MULTINOMIAL_DRAWS_FLOAT32 = Behaviour(last=(1, 2))
BATCHES_KEEP_EVERY_EXAMPLE = Behaviour(last=(0, 12))
BATCHES_ENQUEUE_IN_A_BRANCH = Behaviour(first=(1, 0), last=(1, 0))
GATHER_HAS_NO_AXIS = Behaviour(last=(1, 7))
CATEGORICAL_TRANSPOSES_BY_RANK = Behaviour(last=(1, 12))
DROPOUT_WRAPPER_DERIVES_SEEDS = Behaviour(first=(1, 1))
ESTIMATORS_CACHE_THE_STEP = Behaviour(first=(1, 4))


class Switch:
    """Something that 2.0 does, and that a program on any release may turn on or off."""

    chosen: bool | None = None

    def __bool__(self) -> bool:
        return _selected[0] == 2 if self.chosen is None else self.chosen


EAGER_EXECUTION = Switch()
RESOURCE_VARIABLES = Switch()
SHAPES_HOLD_INTEGERS = Switch()
EQUALITY_IS_ELEMENTWISE = Switch()
