"""How a narrow operand is quantized: its blocks, its scales' type, zero points and act-order."""

from dataclasses import dataclass, replace

from jaxgemm._profiler.problems.arrays import TYPES, ElementType

# Elements that share a scale along K, then along the operand's other axis. None is the whole axis.
ScaleBlock = tuple[int | None, int | None]

NAMED_BLOCKS: dict[str, ScaleBlock] = {"channel": (None, 1), "tensor": (None, None)}
WHOLE_AXIS = "all"
RAW = "none"
FLAGS = ("scale_block", "scale_type", "zero_points", "act_order")


@dataclass(frozen=True)
class Scaling:
    block: ScaleBlock
    element: ElementType  # of the scales
    zero_points: bool = False
    act_order: bool = False
    is_centred: bool = True  # without zero points, unsigned codes have their midpoint as one

    @property
    def transposed(self) -> "Scaling":
        """The same scales, in a product that contracts the operand's other axis."""
        return replace(self, block=self.block[::-1])

    def varies_along(self, k: int) -> bool:
        return (self.block[0] or k) < k

    def arguments(self) -> dict[str, str]:
        switches = (str(switch).lower() for switch in (self.zero_points, self.act_order))
        return dict(zip(FLAGS, (block_name(self.block), self.element.name, *switches), strict=True))


# Those of A and of B in an 8-bit pair. None is raw codes.
PairScalings = tuple[Scaling | None, Scaling | None]


def pair_arguments(scalings: PairScalings) -> dict[str, str]:
    """For a pair with at least one scaling. The two differ only in their blocks."""
    blocks = "/".join(block_name(each.block) if each else RAW for each in scalings)
    return next(filter(None, scalings)).arguments() | {"scale_block": blocks}


def block_name(block: ScaleBlock) -> str:
    """As `--scale_block` takes it."""
    for name, named in NAMED_BLOCKS.items():
        if block == named:
            return name
    along_k, across = (str(size or WHOLE_AXIS) for size in block)
    return along_k if across == "1" else f"{along_k}x{across}"


def default_scale_type(codes: ElementType, wide: ElementType) -> ElementType:
    """What `quantize` gives a weight of the wide type."""
    if codes.is_integer:
        return wide
    return TYPES["ue8m0" if codes.bits == 4 else "f32"]
