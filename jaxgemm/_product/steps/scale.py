"""`scale * sum`, for a vector over the result's rows or its columns."""

from jaxgemm._product.steps import Factor


class Scale(Factor):
    order, name, arrays = 20, "scale", ("d_scale",)  # the role "scale" is that of codes
