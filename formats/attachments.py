"""What a .tflite carries beside its graph, such as TFLITE_METADATA and labels, as `graph.metadata["lite"]` holds it.

In an ONNX file each entry is a metadata property, in Base64.
"""

import base64
import binascii
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the schema is not to load with every ONNX model
    from graphferry.formats.lite.records import LiteModel

# These describe the operators and tensors as they were, and would mislead a runtime about others.
_OF_THE_GRAPH = (
    *("min_runtime_version", "CONVERSION_METADATA", "OfflineMemoryAllocation", "model_control_dependencies"),
    *("debug_metadata", "buffer_location", "keep_stablehlo_constant", "COMPRESSION_METADATA"),
)
_PREFIXES = {"metadata": "tflite.metadata/", "files": "tflite.file/"}


def attachments_of(model: "LiteModel") -> dict[str, Any]:
    metadata = {name: data for name, data in model.metadata.items() if name not in _OF_THE_GRAPH}
    return {"metadata": metadata, "files": model.files, "description": model.description}


def as_properties(attachments: Mapping[str, Any]) -> dict[str, str]:
    return {
        prefix + name.encode(errors="replace").decode(): base64.b64encode(data).decode()
        for kind, prefix in _PREFIXES.items()
        for name, data in attachments.get(kind, {}).items()
    }


def from_properties(properties: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {kind: {} for kind in _PREFIXES}
    for kind, prefix in _PREFIXES.items():
        for key in (key for key in properties if key.startswith(prefix)):
            try:
                found[kind][key.removeprefix(prefix)] = base64.b64decode(properties[key], validate=True)
            except (binascii.Error, ValueError):  # somebody else's property
                continue
    return found | {"description": ""} if any(found.values()) else {}
