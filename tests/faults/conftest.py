import pytest

from tests.faults.testbed import Testbed


@pytest.fixture
def testbed(wafers, tmp_path):
    with Testbed(tmp_path) as bed:
        yield bed
