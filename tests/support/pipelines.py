"""Backends for the tests: hand-made pipelines, and records that are edited after lowering."""

import dataclasses

import toy
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from pytest_etdebug import Backend


def edge_of(program, partitioner=None, **options):
    partitioners = [partitioner] if partitioner else None
    return to_edge_transform_and_lower(program, partitioner=partitioners, generate_etrecord=True, **options)


def lowering(lower):
    return Backend("custom", lower=lower)


def edited(edit, partitioner=None, config=None):
    """``edit`` gets the live record."""

    def lower(program):
        manager = edge_of(program, partitioner and partitioner()).to_executorch(config)
        edit(manager.get_etrecord())
        return manager

    return lowering(lower)


def edited_xnnpack(edit):
    return edited(edit, XnnpackPartitioner)


def edited_toy(change, ids="int", **options):
    """``change`` takes the first delegate's map of ids, and returns the one to record."""

    def edit(record):
        entry = next(iter(record._delegate_map["forward"].values()))
        entry["delegate_map"] = change(dict(entry["delegate_map"]))

    backend = edited(edit, lambda: toy.ToyPartitioner(ids))
    return dataclasses.replace(backend, libraries=toy.backend().libraries, **options)


def handles(record):
    return record._debug_handle_map["forward"]


def num_outs(record):
    return record._instruction_id_to_num_outs_map["forward"]
