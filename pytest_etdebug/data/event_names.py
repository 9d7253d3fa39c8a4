"""How an event's name is shown to a person."""

import re

_NAMES = re.compile(r'"\w*name":\s*"([^"]+)"')


def event_label(name: str) -> str:
    """A runtime may log a whole JSON object, as Vulkan's does. It goes by the names in it: ``shader (operator)``."""
    if not name.startswith("{") or not (names := _NAMES.findall(name)):
        return name
    return f"{names[-1]} ({', '.join(names[:-1])})" if names[:-1] else str(names[0])
