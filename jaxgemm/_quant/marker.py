"""An identity on the codes that are about to be dequantized, by which `explain` finds the place."""

import dataclasses

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxgemm._quant.storage import Storage
from jaxgemm._quant.stored_axes import logical_shape

dequantizes_p = Primitive("jaxgemm_dequantizes")


def marked(storage: Storage, reason: str) -> Storage:
    array = jax.ShapeDtypeStruct(logical_shape(storage), storage.code_type)
    codes = dequantizes_p.bind(storage.codes, array=array, reason=reason)
    return dataclasses.replace(storage, codes=codes)


dequantizes_p.def_impl(lambda codes, **_: codes)
dequantizes_p.def_abstract_eval(lambda codes, **_: codes)
mlir.register_lowering(dequantizes_p, lambda ctx, codes, **_: [codes])
ad.defjvp(dequantizes_p, lambda tangent, codes, **_: tangent)
batching.defvectorized(dequantizes_p)
