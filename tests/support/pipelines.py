"""Backends for the tests: hand-made pipelines, and records that are edited after lowering."""

import copy
import dataclasses
import functools
from unittest import mock

import torch
import toy
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from pytest_etdebug import Backend
from pytest_etdebug._util.quiet import contained
from pytest_etdebug.readers import dumps
from support.models import HEALTHY, chain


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


def toy_mapping(change, ids="int", **options):
    """The example backend, whose preprocess returns the map as ``change`` has changed it."""

    class Builder(toy.DelegateMappingBuilder):
        def get_delegate_mapping(self):
            return change(super().get_delegate_mapping())

    def lower(program):
        with mock.patch.object(toy, "DelegateMappingBuilder", Builder):
            return edge_of(program, toy.ToyPartitioner(ids)).to_executorch()

    libraries = () if options.get("runner") == "none" else toy.backend().libraries  # not every wheel can build it
    return Backend("toy", lower=lower, libraries=libraries, **options)


def emitted(model, *inputs, partitioner=None, **options):
    """A program manager, which several tests can share."""
    return edge_of(torch.export.export(model.eval(), inputs, **options), partitioner).to_executorch()


@functools.cache
def shared(name, partitioner=None):
    """A healthy model's program manager, made once for all tests."""
    arguments = (HEALTHY | {"chain": chain})[name]()
    with contained():
        return emitted(arguments["model"], *arguments["inputs"], partitioner=partitioner and partitioner())


def with_record(manager, edit):
    """The same program, with a copy of its record that ``edit`` has changed."""
    matched = copy.copy(manager)
    matched._etrecord = copy.deepcopy(manager.get_etrecord())
    edit(matched.get_etrecord())
    return matched


def rewritten_dump(source, target, edit):
    """``edit`` gets the dump's list of blocks."""
    blocks = dumps.decode(source)
    edit(blocks)
    dumps.write(blocks, target)
    return target


def handles(record):
    return record._debug_handle_map["forward"]


def num_outs(record):
    return record._instruction_id_to_num_outs_map["forward"]
