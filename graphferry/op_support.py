"""What graphferry can do with each op of the formats that it reads, read off the tables that do it."""

from typing import NamedTuple

import onnx

from graphferry.importer.tf.v1_regions import KINDS
from graphferry.ir.registry import OPS
from graphferry.ir.schemas import DOMAIN_VERSIONS
from graphferry.mappings.from_lite.registry import LITE_MAPPERS
from graphferry.mappings.from_stablehlo.registry import HLO_MAPPERS
from graphferry.mappings.from_tf.registry import MAPPERS
from graphferry.mappings.onnx_runtime.registry import RUNTIME_OPS
from graphferry.mappings.onnx_versions.registry import upgrade_for
from graphferry.mappings.to_tf.registry import EMITTERS, LOWERINGS

YES, PARTLY, NO = "yes", "partly", "no"

# The TensorFlow ops that ONNX cannot always express. A test holds this to the differential cases.
TO_ONNX = {
    **dict.fromkeys(["StaticRegexReplace", "RegexReplace", "UnicodeDecodeWithOffsets"], PARTLY),
    **dict.fromkeys(["MatrixSolveLs", "SelfAdjointEigV2", "Svd"], PARTLY),
    "RegexSplitWithOffsets": PARTLY,
    "Eig": NO,
    **dict.fromkeys(["DecodeBase64", "DecodeWav", "EncodeBase64", "StringFormat"], NO),
    **dict.fromkeys(["ParseExample", "ParseExampleV2", "ParseSingleExample"], NO),
}
_RESTRUCTURED = (*KINDS, "LoopCond")  # the importer turns these into If and Loop before any mapper runs


class Support(NamedTuple):
    op: str
    executes: bool
    converts: str  # to the other framework: YES, PARTLY or NO
    limits: str = ""


def tensorflow_ops() -> list[Support]:
    limits = dict.fromkeys(_RESTRUCTURED, "") | {op: mapper.limits for op, mapper in MAPPERS.loaded().items()}
    return [Support(op, True, TO_ONNX.get(op, YES), limits[op]) for op in sorted(limits)]


def lite_ops() -> list[Support]:
    return [Support(op, True, YES, mapper.limits) for op, mapper in sorted(LITE_MAPPERS.loaded().items())]


def stablehlo_ops() -> list[Support]:
    return [Support(op, True, YES, mapper.limits) for op, mapper in sorted(HLO_MAPPERS.loaded().items())]


def onnx_ops() -> list[Support]:
    """Every op of the standard domains, and those of ONNX Runtime's own that are read."""
    schemas = (schema for schema in onnx.defs.get_all_schemas() if schema.domain in DOMAIN_VERSIONS)
    rows = [_standard_op(schema.domain, schema.name) for schema in schemas]
    others = {_qualified(*key.split(":")) for key in RUNTIME_OPS.loaded()} - {row.op for row in rows}
    plugged = [op for name, op in OPS.loaded().items() if "." in name]
    rows += [Support(op.name, bool(op.kernel or op.decompose), YES if op.decompose else NO) for op in plugged]
    others -= {op.name for op in plugged}
    return sorted(rows + [Support(op, True, YES) for op in others])


def _standard_op(domain: str, name: str) -> Support:
    op, label = OPS.loaded().get(name), _qualified(domain, name)
    if op is None:
        is_restated = upgrade_for(domain, name, DOMAIN_VERSIONS[domain]) is not None
        return Support(label, is_restated, YES if is_restated else NO)
    converts = op.decompose is not None or name in EMITTERS.loaded() or name in LOWERINGS.loaded()
    return Support(label, True, YES) if converts else Support(label, True, NO, "TensorFlow cannot express it")


def _qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name
