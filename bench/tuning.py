"""A pytest plugin for both sides of a comparison. It sets the garbage collector as we do while we work."""

import gc

from pytest_etdebug._util.quiet import YOUNG_OBJECTS

gc.set_threshold(YOUNG_OBJECTS)
