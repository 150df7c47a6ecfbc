"""Why a product runs as it does, as values, and the one place that puts them in words.

Call a member with the facts that its wording needs: `Lack.RESULT(dtype, known)`. Code asks for a
reason's `kind`, and never reads its text. A "; " starts a new line in `explain`'s table.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any

from jaxgemm._base.options import Options


@dataclasses.dataclass(frozen=True, repr=False)
class Reason:
    kind: _Kind
    facts: tuple[Any, ...]

    @property
    def is_choice(self) -> bool:
        return isinstance(self.kind, Choice)

    def __repr__(self) -> str:
        return self.kind.value.format(*self.facts)


class _Kind(enum.Enum):
    def __call__(self, *facts: Any) -> Reason:
        return Reason(self, facts)


class Choice(_Kind):
    """Why XLA has a product on purpose. `strict` passes these."""

    NOT_HOPPER = (
        "the {} is not a Hopper GPU, so dense products stay with XLA unless options sets kernel, "
        "split_k or batch_invariant"
    )
    NO_TERMS = "it has no terms, so XLA writes zeros"
    EMPTY_TILES = "M and N are both 1, which would leave the tiles of this type's kernels empty"
    THIN_F32 = "XLA keeps f32 exact, as M, N or K is below {}"
    ODD_F32 = "XLA keeps f32 exact, as it is small and a side is no multiple of {}"
    SMALL_FP8 = "XLA may sum fp8 in f32 throughout for a result of this shape"
    SHORTER_SUMS = "XLA sums K in shorter runs, which an f32 result shows"
    UNKNOWN_SIZES = "its sizes are symbolic, and XLA is more exact than the tensor cores at some"
    XLA_IS_FASTER = "XLA is predicted to be faster, at {:.1f} us against the kernels' {:.1f}"
    XLA_MAY_FUSE = "XLA may fuse the ops around it, at {:.1f} us against the kernels' {:.1f}"
    XLA_IS_AS_FAST = "the kernels are not predicted to gain, at {1:.1f} us against XLA's {0:.1f}"
    TIED = "it shares an array with products that XLA runs, which would then move it twice"
    UNKNOWN_TIME = "its sizes are symbolic, so no gain can be predicted"
    WHERE = "`where` leaves it"
    SOLVER_LEFT = "nothing in its solver is taken, so a grad or vmap outside finds that as written"
    TWINS = "XLA merges it with an equal product, whose derivative may differ"
    CUDNN_IS_FASTER = "it is not in a class where the kernels are faster than cuDNN"
    FILTER_GRADIENT = "no kernel computes a filter gradient, or its derivatives"


class Lack(_Kind):
    """What no kernel does, so that XLA runs the product or rewrites it."""

    GPU = "it runs on the {} here; pass device='H100' to plan for a GPU"
    EXTENSION = "this installation has no kernels"
    PLAN = "{}"  # the planner's own words
    FAST_PLAN = "it is too large for the reference kernel, and {}"
    PLAN_EITHER_WAY = "{}; {}"  # for the codes, and once they are dequantized
    JAX_PRODUCT = "this is JAX's own {}, not a jaxgemm product"
    OUT_OF_REACH = "{}; accelerate does not reach inside {}"
    REDUCTION_ORDER = "no kernel follows a given reduction_order"

    INTEGERS = "no kernel multiplies {} by {}; two integer operands must each be int8 or uint8"
    NARROW_TYPES = (
        "no kernel multiplies {} by {}; two narrow operands must each be int8 or uint8, or "
        "float8_e4m3fn or float8_e5m2"
    )
    TYPES = (
        "no kernel multiplies {} by {}; they take float16, bfloat16 or float32 against one of "
        "those, or a narrow operand"
    )
    RESULT = "no kernel writes {}; they write {}"
    PRECISION = "no kernel follows precision={} for {} by {}; they follow {}"
    SCALED_PAIRS = "the {} has no kernel that scales two 8-bit operands"
    CODES_BY_F32 = "no kernel multiplies its codes by float32"
    K_IN_ONE_PIECE = "batch invariance needs the contracted axes side by side"

    PAIR = "no kernel multiplies {} by {}"
    PAIR_ZERO_POINT = "no kernel for two 8-bit operands takes a zero point"
    PAIR_ORDER = "no kernel for two 8-bit operands takes an act-order"
    PAIR_TYPES = "no kernel for two 8-bit operands scales {} to {}"
    PAIR_PRECISION = "no kernel for two 8-bit operands follows precision={}"
    PAIR_WIDE_SUM = "the int32 sum of the codes could wrap"
    PAIR_BATCH_BLOCKS = "no kernel for two 8-bit operands takes blocks along a batch axis"
    PAIR_INTEGER_BLOCKS = "no kernel for two integer operands takes scales that vary along K"
    PAIR_CONTRACTED_AXES = "the fp8 kernels take scales along K only with one contracted axis"
    PAIR_BLOCK = "the fp8 kernels need one block along K, a multiple of {}, not {}"

    GATE_PAIR = "no kernel gates two 8-bit operands"
    GATE_NARROW_INPUT = "the operand that they share is the narrow one"
    GATE_FULL_F32 = "the tensor-core kernel for full f32 has no gate"
    GATE_ORDERS = "each weight may have its own act-order"
    GATE_UNLIKE_WEIGHTS = "the two weights differ in {}"
    GATE_PARTIAL_SUMS = "the gate needs whole sums"
    GATE_DEQUANTIZED = "an operand is dequantized"
    GATE_KNOWN_FIRST = "the gate is known before the other factor"
    GATE_MAPPED_APART = "vmap maps the two weights differently"
    GATE_HALVES = "no fast kernel reads the halves of its weight as they lie"

    RAGGED_SPLIT_K = "a ragged product, as grouped products do not split K"
    RAGGED_SYMBOLIC = "a grouped call needs a workspace, whose size a symbolic shape hides"
    RAGGED_NARROW_ROWS = "the grouped kernels take narrow rows only as fp8 against fp8 weights"
    RAGGED_CODES_APART = "each group's codes do not lie together as a matrix"

    CONV_SPLIT_K = "a convolution, as its kernels do not split K"
    CONV_CARD = "the {} is not a Hopper GPU, and no other has convolution kernels"
    CONV_TYPE = "no kernel convolves {}; they take float16 or bfloat16"
    CONV_PRECISION = (
        "no convolution kernel follows precision={}; they multiply {} exactly, and sum in float32"
    )
    CONV_SYMBOLIC = "the limits of the convolution kernels cannot be checked for a symbolic shape"
    CONV_SIZE = "{} is {}, and the convolution kernels take at most {}"
    CONV_SPLIT_IMAGES = "its input is split along H or W, and the kernels take whole images"
    CONV_RANK = "it is a {}-D convolution, and the kernels take only 2-D ones"
    CONV_GROUPS = "no kernel takes a grouped convolution, and its {} is {}"
    CONV_LAYOUT = "its layout is {} x {} -> {}, and the kernels take NHWC x HWIO or HWOI -> NHWC"
    CONV_STEPS = "its {} is {}, and not two positive integers"
    CONV_MAPPED_FILTER = "vmap maps its filter"


class Dequantizes(_Kind):
    """The notes that say that XLA writes out an operand's values. `strict` refuses these."""

    OPERAND = "XLA dequantizes {}, as {}"
    FOR_DENSE_KERNEL = "XLA dequantizes {} for this dense kernel, as {}"
    FOR_ITSELF = "XLA dequantizes {}"
    FOR_JET = "XLA dequantizes {}, as jet needs the series of its values"
    DERIVATIVE = "XLA dequantizes the derivative of {}, whose scale, zero point or codes have one"
    ORDER_ALONG_K = "XLA dequantizes {}, whose act-order changes along a contracted axis"
    ORDER_BY_GROUP = "XLA dequantizes {}, as its act-order is not one that all groups share"


class Note(_Kind):
    """What else happens around a product."""

    WIDENS = "XLA widens {} to {}"
    ROUNDS = "XLA rounds {} to {}"
    ROUNDS_AS_LAX = "XLA rounds {} to {}, as jax.lax.dot_general does"
    ROUNDS_RESULT = "XLA rounds the {} result to {}"
    WRAPS_RESULT = "XLA wraps the {} result to {}"
    JOINED_TERMS = "XLA splits {} into two bfloat16 terms, end to end along K"
    TWO_TERMS = "XLA splits {} into two bfloat16 terms, each with a launch"
    TRANSPOSES = "XLA transposes {}, whose axes suit no tiled kernel as they lie"
    TRANSPOSES_K = (
        "XLA transposes {}, since batch invariance needs the contracted axes side by side"
    )
    PERMUTES = "XLA permutes {} for the act-order of {}"
    UNFUSES = "XLA applies {} afterwards"
    TWO_PRODUCTS = "XLA gates two products, as {}"
    GATES_HALVES = "XLA gates the halves of its result, as {}"

    SHARE = "it runs beside its siblings, on {:.0%} of the GPU"
    FROM_STACK = "it reads its layer of {} from the stack"
    HOISTS = "hoisted out of the loop, XLA {} {} once"
    HOISTS_SPLIT = "hoisted out of the loop, a kernel splits {} once"
    JOINS = "XLA {} {} in the pass that makes it"
    MATCHES = "XLA {} {} to match"
    CUTS_RESULT = "XLA cuts the padding off the result"

    RAGGED_REPEATS = "XLA repeats {} for each batch entry"
    RAGGED_TRANSPOSES = "XLA transposes {}, whose axes suit no kernel as they lie"
    RAGGED_SORTS = "XLA sorts the rows of the whole batch by group"
    RAGGED_SUMS = "XLA adds up the batch entries' results"

    SPLIT_K = "K is split over {}, so {} partial sums are added afterwards"
    SPLIT_GROUPS = "the groups are split over {}, so {} partial sums are added afterwards"
    GATHERS_CODES = (
        "the codes of {} are gathered, as {} shards of an axis of {} would cut a block or a run of "
        "16 packed codes"
    )
    AUTO_AXES = "XLA splits over Auto mesh axes later, so a shard may get another kernel"


def all_of(roles: Iterable[str]) -> str:
    return " and ".join("the result" if role == "d" else role for role in roles)


def one_of(names: Iterable[Any]) -> str:
    *others, last = map(str, names)
    return f"{', '.join(others)} or {last}"


class Refusal(ValueError):
    """The product cannot run as it was asked to."""

    def __init__(self, fault: str, advice: str = "") -> None:
        super().__init__(f"{fault}. {advice}" if advice else fault)
        self.fault = fault


def refuse_if_kernels_are_demanded(options: Options, cause: Reason) -> None:
    if demand := options.demand_for_kernels():
        raise Refusal(
            f"options({demand}) needs one of jaxgemm's kernels, but {cause}",
            "Trace this product outside that block to let XLA run it.",
        )
