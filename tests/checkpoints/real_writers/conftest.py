"""Checks against the formats' own writers, which need PyTorch. run.sh installs and runs them."""

import os

# A skip would hide a writer that no longer installs, so run.sh asks for the tests outright.
if os.environ.get("JAXGEMM_REAL_WRITERS") != "1":
    collect_ignore_glob = ["test_*.py"]
