"""Checks on real weights, which need PyTorch and a download. run.sh installs and runs them."""

import os

# A skip would hide a model that no longer loads, so run.sh asks for the tests outright.
if os.environ.get("JAXGEMM_PRETRAINED") != "1":
    collect_ignore_glob = ["test_*.py"]
