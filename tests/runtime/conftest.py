import contextlib

import pytest

from tests.runtime.rig import Rig


@pytest.fixture
def rig():
    with contextlib.closing(Rig()) as made:
        yield made
