import pytest

pytest.register_assert_rewrite("tests.nvidia.common", "tests.nvidia.node")
