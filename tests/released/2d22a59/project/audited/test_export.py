import pytest
from export import export


def test_export():
    assert export().buffer


@pytest.mark.no_etdebug_audit
def test_left_out():
    pass
