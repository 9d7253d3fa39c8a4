"""The Inspector as a later ExecuTorch may have it."""

import json

from executorch.devtools.inspector import EventBlock


def convert_maps(monkeypatch, convert):
    resolve = EventBlock._gen_resolve_debug_handles
    monkeypatch.setattr(
        EventBlock, "_gen_resolve_debug_handles", lambda self, *maps: resolve(self, *map(convert, maps))
    )


def mend_object_keys(monkeypatch):
    """As after pytorch/executorch#23692."""
    convert_maps(monkeypatch, lambda found: json.loads(json.dumps(found)))
