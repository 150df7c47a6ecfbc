"""Runs a product on each device's shards."""
