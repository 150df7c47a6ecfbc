"""The rewriter's rules for the primitives that hold jaxprs of their own."""
