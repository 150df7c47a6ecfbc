"""What runs a product: which kernel, after which rewrites, or why XLA does.

route       `route`, which everything else asks, and the `Router` that each kind of product has
dense       the dense products' router (with exactness, for where XLA is more exact)
estimate    our time and XLA's (with fitted, for its constants)
rewrites    what XLA does around a kernel (with conversion, for types)
call        a product as the planner and the handlers take it
shares      routes on a share of the GPU, from a stack of layers, or from terms on hand
reasons     causes and notes as values, and the wording of each
"""

from jaxgemm._route import dense  # noqa: F401
