"""Spares torch work that it repeats in every lowering, to the same result. That halves the cost of a tiny model.

Tests that start a new process, and `make example`, run without this.
"""

import functools


class _Callable:
    def __getitem__(self, parameters):
        return self

    def __instancecheck__(self, value):
        return callable(value)


@functools.cache
def take():
    from pytest_etdebug._util import frameworks  # noqa: F401, I001

    import torch._export.utils

    # It looks up every operator once for each of some 40 namespaces, in case one was registered since.
    # An operator that stands in a graph has been looked up already.
    torch._export.utils._materialize_cpp_cia_ops = functools.cache(torch._export.utils._materialize_cpp_cia_ops)
    # An inner function's annotations are evaluated 50,000 times.
    torch._ops.Callable = _Callable()
