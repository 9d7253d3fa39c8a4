"""What a known defect is."""

from collections.abc import Iterable
from typing import ClassVar

from pytest_etdebug.data.capture import DumpEvent, Maps
from pytest_etdebug.defects.attempts import Attempt


class Defect:
    id: ClassVar[str]
    summary: ClassVar[str]
    remedy: ClassVar[str]
    still_checked: ClassVar[str]
    link: ClassVar[str] = ""

    def predict(self, fact: object) -> str | None:
        """If this defect leads to exactly that, the place in a few words, which may be empty.

        ``fact`` is one of ``data.facts``, or a failure of ``attempts``.
        """
        raise NotImplementedError

    def work_around(self, attempt: Attempt) -> Attempt:
        """What to give the Inspector in place of an attempt whose failure it predicted."""
        raise NotImplementedError

    def probes(self, maps: Maps) -> Iterable[DumpEvent]:
        """Events to make up if the runtime did not log them, since the Inspector would get them wrong."""
        return ()
