"""Optimizers whose updates hold products."""

from benchmarks.programs.arrays import Draws
from benchmarks.programs.definition import Setup, program


@program(
    "muon",
    "optax's Muon on 12 matrices of Llama 3 8B, in f32",
    needs=("optax",),
    held_out=True,
    target=1.01,
)
def muon(small: bool) -> Setup:
    import optax

    shapes = [(32, 64), (64, 32)] if small else 4 * [(4096, 4096), (4096, 14336), (14336, 4096)]
    draw, optimizer = Draws(), optax.contrib.muon(1e-2)
    gradients = [draw.matrix(*shape) for shape in shapes]
    return Setup(lambda g: optimizer.update(g, optimizer.init(g), g)[0], (gradients,))
