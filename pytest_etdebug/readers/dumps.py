"""Reads an ETDump without the Inspector, and makes one up where nothing runs."""

import mmap
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from executorch.devtools.etdump import schema_flatcc as flatcc
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc, serialize_to_etdump_flatcc
from executorch.exir.tensor import get_scalar_type

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.files import shown
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.capture import Logged, Maps, Program
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.readers.screening import screen_dump

FRAMEWORK_EVENTS = frozenset({"Method::init", "Method::execute", "Program::load_method"})
Extract = Callable[[Any], DelegateId | None] | None
_EVENT_NAMES = {"kernel": "OPERATOR_CALL", "delegate": "DELEGATE_CALL"}


@dataclass(frozen=True)
class Dump:
    path: Path
    debug_buffer: Path | None
    events: tuple[Logged, ...]
    framework: frozenset[tuple[int, str]]
    """The instruction and name of the events that belong to no node."""
    values: dict[tuple[int, DelegateId | None], list[Any]]
    """What the first run logged for each instruction and id: tensors, and lists of them."""
    runs: int


def extracted(raw_id: DelegateId | None, extract: Extract) -> DelegateId | None:
    if raw_id is None or extract is None:
        return raw_id
    try:
        found = extract(raw_id)
    except Exception as error:
        raise ETDebugError(f"the backend's delegate_id function raised on {raw_id!r}: {describe(error)}") from error
    if not isinstance(found, int | str | None):
        raise ETDebugError(f"the backend's delegate_id function must return an int, a str or None, not {found!r}")
    return raw_id if found is None else found


def read(path: Path, debug_buffer: Path | None, extract: Extract = None) -> Dump:
    screen_dump(path)
    try:
        with silenced():  # on failure, flatc prints its whole usage
            runs = deserialize_from_etdump_flatcc(path.read_bytes()).run_data
    except Exception as error:
        raise ETDebugError(f"the dump {shown(path)} is damaged: it does not decode") from error

    buffer = _mapped(debug_buffer)
    durations: dict[tuple[int, str, DelegateId | None], list[int]] = defaultdict(list)
    framework, values, run_count = set(), defaultdict(list), 0
    for run in runs or ():
        executed = False
        valued: dict[tuple[int, DelegateId | None], str] = {}
        for wrapper in run.events or ():
            event = wrapper.profile_event or wrapper.debug_event
            if event is None or (wrapper.debug_event and _is_output(event.debug_entry)):
                continue
            raw_id = _raw_id(event)
            name = (event.name or "") if raw_id is None else str(raw_id)
            if name in FRAMEWORK_EVENTS or not 0 <= event.chain_index < 2**31:
                framework.add((event.instruction_id, name))
                continue
            executed = True
            if wrapper.profile_event:
                durations[event.instruction_id, name, raw_id].append(event.end_time - event.start_time)
                continue
            valued.setdefault((event.instruction_id, raw_id), name)
            if buffer is not None and run_count == 0:
                values[event.instruction_id, extracted(raw_id, extract)].append(_decode(event.debug_entry, buffer))
        timed = {(instruction, raw_id) for instruction, _, raw_id in durations}
        for (instruction, raw_id), name in valued.items():
            if (instruction, raw_id) not in timed:
                durations[instruction, name, raw_id] = []
        run_count += executed
    events = tuple(
        Logged(name, instruction, extracted(raw_id, extract), raw_id, sum(times) / run_count / 1e6 if times else None)
        for (instruction, name, raw_id), times in durations.items()
    )
    framework -= {(event.instruction, event.name) for event in events}
    return Dump(path, debug_buffer, events, frozenset(framework), dict(values), run_count)


def _raw_id(event: Any) -> DelegateId | None:
    if event.delegate_debug_id_int not in (None, -1):
        return int(event.delegate_debug_id_int)
    return event.delegate_debug_id_str or None


def _is_output(value: Any) -> bool:
    return bool(value.output and value.output.bool_val)


def _mapped(path: Path | None) -> Any:
    if path is None:
        return None
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if path.stat().st_size else b""


def _decode(value: Any, buffer: Any) -> Any:
    if value.tensor_list is not None:
        return [_decode_tensor(tensor, buffer) for tensor in value.tensor_list.tensors]
    if value.tensor is not None:
        return _decode_tensor(value.tensor, buffer)
    scalar = value.int_value or value.bool_value or value.double_value or value.float_value
    return None if scalar is None else torch.tensor(next(iter(vars(scalar).values())))


def _decode_tensor(tensor: Any, buffer: Any) -> Any:
    """``None`` for a tensor that the runtime's filter left out."""
    sizes = tensor.sizes or []
    count = torch.Size(sizes).numel()
    try:
        dtype = torch.uint16 if tensor.scalar_type.name == "BITS16" else get_scalar_type(tensor.scalar_type)
        if count == 0:
            return torch.empty(sizes, dtype=dtype)
        if tensor.offset is None or tensor.offset < 0:
            return None
        flat = torch.frombuffer(buffer, dtype=dtype, count=count, offset=tensor.offset)
        return flat.as_strided(sizes, tensor.strides) if tensor.strides else flat.view(sizes)
    except (ValueError, RuntimeError, KeyError) as error:
        problem = f"it has {len(buffer)} bytes, and the dump places a tensor of shape {sizes} at {tensor.offset}"
        raise ETDebugError(f"the debug buffer is truncated, or is of another dump: {problem}") from error


def synthetic_events(maps: Maps, program: Program | None) -> list[Logged]:
    """One event for each instruction, and one for each mapped id."""
    if program is None:
        names = {index: _EVENT_NAMES["delegate" if index in maps.delegates else "kernel"] for index in maps.handles}
    else:
        names = {i.index: _EVENT_NAMES.get(i.kind, f"{i.kind.upper()}_CALL") for i in program.instructions}
    events = []
    for index, name in sorted(names.items()):
        ids = maps.delegates[index].ids if index in maps.delegates else ()
        events += [*(Logged(str(key), index, key, key) for key in ids), Logged(name, index)]
    return events


def synthesize(events: Iterable[Logged], path: Path) -> Dump:
    def profile_event(event: Logged) -> Any:
        name = event.name if event.raw_id is None else None
        as_int = event.raw_id if isinstance(event.raw_id, int) else -1
        as_text = None if isinstance(event.raw_id, int | None) else str(event.raw_id)
        return flatcc.Event(flatcc.ProfileEvent(name, 0, event.instruction, as_int, as_text, None, 0, 0), None, None)

    run = flatcc.RunData("Execute", -1, None, [profile_event(event) for event in events])
    content = serialize_to_etdump_flatcc(flatcc.ETDumpFlatCC(0, [run]))
    path.write_bytes(len(content).to_bytes(4, "little") + content)
    return read(path, None)
