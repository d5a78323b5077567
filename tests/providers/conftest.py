import pytest

pytest.register_assert_rewrite("slurmhelper.providers.conformance", "tests.providers.platforms")
