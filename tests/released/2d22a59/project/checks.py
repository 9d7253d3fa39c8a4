from passes import ReluToClamp

from pytest_etdebug import Backend


def lossy():
    return ReluToClamp(keep_meta=False)


backend = Backend("mine", passes=[lossy], runner="none", delegates=False, rtol=1e-3, atol=1e-4, ignore_ids="SPAN_*")
