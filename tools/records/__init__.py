"""Records of what the library builds, plans and lowers, to compare before and after a change.

A record is a module of this package with one function, ``entries(wanted, *inputs)``. It yields
``(name, text)`` for each entry whose name ``wanted`` accepts. ``inputs`` are the command's further
arguments, such as files to read.
"""
