"""Tests that need PyTorch and other packages from PyPI. scripts/test-optional.sh runs them."""

from tests.e2e.conftest import *  # noqa: F403 - its fixtures
from tests.e2e.conftest import _scratch  # noqa: F401
