"""Asks the handlers what they ran, since a fallback also gets the numbers right."""

import collections
import contextlib
import fnmatch

import jax


class Launches:
    def __init__(self, native):
        self._native = native
        self.clear()

    def clear(self):
        self._before = self._counts()

    @property
    def names(self):
        """One name a launch, sorted."""
        return sorted((self._counts() - self._before).elements())

    def names_match(self, glob):
        """Whether something ran, and all of it matches."""
        names = self.names
        return bool(names) and all(fnmatch.fnmatchcase(name, glob) for name in names)

    def _counts(self):
        for platform in {"cpu", jax.default_backend()}:  # dispatch is asynchronous
            for array in jax.live_arrays(platform):
                with contextlib.suppress(RuntimeError):  # deleted, or another test's failed call
                    array.block_until_ready()
        return collections.Counter(self._native.kernel_counts())
