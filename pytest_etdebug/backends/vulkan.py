import json

from pytest_etdebug.backends.preset import Preset, backend_module


def _node_id(logged: int | str) -> int | None:
    """A shader is logged as JSON. It has no operator if it only moves data."""
    try:
        return int(json.loads(str(logged))["operator"]["delegate_node_id"])
    except (ValueError, LookupError, TypeError):
        return None


def _is_vulkans_own(logged: int | str) -> bool:
    text = str(logged)
    return text.startswith("ETVK_") or (text.startswith("{") and _node_id(text) is None)


PRESETS = {
    "vulkan": Preset(
        lambda: {"partitioner": backend_module("vulkan.partitioner.vulkan_partitioner").VulkanPartitioner},
        ids={"delegate_id": _node_id, "ignore_ids": _is_vulkans_own},
        backend_id="VulkanBackend",
    ),
    "webgpu": Preset(lambda: {"partitioner": backend_module("webgpu.partitioner.partitioner").WebGPUPartitioner}),
}
