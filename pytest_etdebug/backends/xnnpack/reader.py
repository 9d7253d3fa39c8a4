"""XNNPACK's row in the table of blob formats."""

from collections.abc import Sequence

from pytest_etdebug.backends.blobs import Partition
from pytest_etdebug.backends.xnnpack.attribution import inside_of
from pytest_etdebug.backends.xnnpack.decoding import read
from pytest_etdebug.backends.xnnpack.pairing import Pairing
from pytest_etdebug.backends.xnnpack.tapping import tapped
from pytest_etdebug.data.capture import DumpEvent
from pytest_etdebug.data.delegate_contents import Inside, TappedCopy


def inside(partition: Partition, events: Sequence[DumpEvent]) -> Inside:
    return inside_of(_pairing(partition), events)


def tapped_copies(partition: Partition, arguments: int) -> list[TappedCopy]:
    return tapped(partition.call.blob, _pairing(partition), partition.call.results, arguments)


def _pairing(partition: Partition) -> Pairing:
    return Pairing(read(partition.call.blob), partition.graph, partition.names)
