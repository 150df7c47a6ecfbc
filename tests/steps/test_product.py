"""What a product does with its steps and results, apart from any values."""

import jax
import jax.numpy as jnp
import pytest
from jax import P
from jax.core import ShapedArray
from jax.sharding import NamedSharding
from support.meshes import MESH_TYPES, cpu_mesh

from jaxgemm._base.options import current_options
from jaxgemm._product.arrays import Result
from jaxgemm._product.product import Product
from jaxgemm._product.steps.activation import Activation
from jaxgemm._product.steps.alpha import Alpha
from jaxgemm._product.steps.bias import Bias
from jaxgemm._product.steps.residual import Residual
from jaxgemm._product.steps.save import Save

F32 = jnp.dtype("float32")


def labelled(*steps, **axes):
    settings = {"dtype": F32, "precision": None, "options": current_options(), "steps": steps}
    return Product.labelled({"a": (0, 2), "b": (2, 1), **axes}, (0, 1), **settings)


def names(product):
    return [step.name for step in product.steps]


def test_steps_take_the_kernels_order_and_idle_ones_are_left_out():
    product = labelled(Save(), Bias(), Residual(), Activation("relu"), Alpha(), bias=(1,))
    assert names(product) == ["bias", "relu", "saved"]
    assert names(product.then(Alpha(2)).then(Activation("silu"))) == [
        "alpha",
        "bias",
        "silu",
        "saved",
    ]
    assert product.results == (Result((0, 1), F32),) * 2


def test_a_step_and_its_operands_leave_together():
    product = labelled(Alpha(2), Residual(), Bias(), c=(0, 1), beta=(), bias=(1,))
    assert product.scaled() == labelled(Alpha(2))
    assert product.restricted(["a", "b", "beta", "bias"]) == labelled(Alpha(2), Bias(), bias=(1,))


@pytest.mark.parametrize("step", [Alpha(1 + 2j), Residual(2j)])
def test_no_handler_is_given_only_the_real_part_of_a_scalar(step):
    with pytest.raises(NotImplementedError, match="the kernels take only a real one"):
        step.attributes()


def test_a_result_with_fewer_labels_is_split_as_the_first_is_along_those():
    mesh = cpu_mesh(MESH_TYPES["explicit"]).abstract_mesh
    first = ShapedArray((8, 16), jnp.dtype("bfloat16"), sharding=NamedSharding(mesh, P("x", "y")))
    columns = Result((1,), F32).type_beside(first)
    assert (columns.shape, columns.dtype, columns.sharding.spec) == ((16,), F32, jax.P("y"))
