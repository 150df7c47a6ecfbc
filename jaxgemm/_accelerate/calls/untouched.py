"""Tells a rewritten jaxpr in which nothing was taken."""

import weakref

from jax.extend.core import Jaxpr

from jaxgemm._base.compat import held_jaxprs
from jaxgemm._explain.bodies import SOLVER

_known: weakref.WeakKeyDictionary[Jaxpr, bool] = weakref.WeakKeyDictionary()


def is_untouched(jaxpr: Jaxpr) -> bool:
    """Whether it holds no work of ours, at any depth."""
    if jaxpr not in _known:
        names = {eqn.primitive.name for eqn in jaxpr.eqns} - {SOLVER}  # whose body tells
        inner = (body for eqn in jaxpr.eqns for body in held_jaxprs(eqn.params))
        is_ours = any(name.startswith("jaxgemm_") for name in names)
        _known[jaxpr] = not is_ours and all(map(is_untouched, inner))
    return _known[jaxpr]
