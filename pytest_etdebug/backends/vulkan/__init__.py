import re

from pytest_etdebug.backends.preset import Preset, backend_module

# A shader is logged as JSON, but with scalars such as -inf and nan left raw, so no JSON parser reads it.
_NODE_ID = re.compile(r'"delegate_node_id":\s*(\d+)')
# The shaders that copy inputs and outputs carry the id of whichever operator was built last, in any delegate.
_STAGING = re.compile(r'"kernel_name":\s*"(nchw_to_|\w+_to_nchw)')


def _node_id(logged: int | str) -> int | None:
    found = _NODE_ID.search(str(logged))
    return int(found[1]) if found else None


def _is_vulkans_own(logged: int | str) -> bool:
    text = str(logged)
    return text.startswith("ETVK_") or (
        text.startswith("{") and (_node_id(text) is None or bool(_STAGING.search(text)))
    )


PRESETS = {
    "vulkan": Preset(
        lambda: {"partitioner": backend_module("vulkan.partitioner.vulkan_partitioner").VulkanPartitioner},
        ids={"delegate_id": _node_id, "ignore_ids": _is_vulkans_own},
        backend_id="VulkanBackend",
    ),
    "webgpu": Preset(
        lambda: {"partitioner": backend_module("webgpu.partitioner.partitioner").WebGPUPartitioner},
        ids={"delegate_id": _node_id, "ignore_ids": _is_vulkans_own, "logs_ids": False},
        backend_id="VulkanBackend",
    ),
}
