"""Runs a product on each device's shards.

placement   which mesh axes split which label, and the program that each device then runs
explicit    placement read from the operands' types, under shard_map
auto        placement chosen by XLA's propagation, under custom_partitioning
propagation which axes of the arrays are split together, as a rule for Shardy
tilings     XLA's shardings, read as splits over a mesh
"""
