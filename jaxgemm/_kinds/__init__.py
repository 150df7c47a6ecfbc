"""The products that differ from a dense one. All are bound to one primitive.

A kind subclasses `Product`, to state its labels' meaning, its `output_type`, what a checkpoint
policy sees (`as_lax`) and the steps that its kernels take (`takes`). Where the dense rule does not
hold for it, it registers its own with `batching.batch`, `autodiff.matrix_cotangent` or
`placement.place_arrays`.
"""
