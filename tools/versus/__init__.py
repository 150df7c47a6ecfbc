"""Compares two builds of jaxgemm on one GPU: their bits, and their times."""
