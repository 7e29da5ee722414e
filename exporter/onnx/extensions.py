"""On request, regular expressions are replaced by onnxruntime-extensions.

Its StringToHashBucketFast is not used: it gives other buckets than TensorFlow's.
"""

import onnx

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rules
from graphferry.ir.schemas import EXTENSIONS_DOMAIN
from graphferry.ir.value import Value

EXTENSION_OPS = frozenset({"StringRegexReplace"})
EXTENSIONS = Rules("onnxruntime-extensions")


@EXTENSIONS.rule("RegexReplace")
def replace(b: Builder, node: Node) -> Value:
    b.note("The file needs onnxruntime-extensions, which ends a string at its first NUL character.")
    pattern, rewrite = ([node.attrs[name]] for name in ("pattern", "rewrite"))
    return b.many("StringRegexReplace", node.input(0), pattern, rewrite, global_replace=node.attrs["everywhere"])[0]


def extension_proto(node: Node, name: str, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    return onnx.helper.make_node(node.op, inputs, outputs, name, domain=EXTENSIONS_DOMAIN, **node.attrs)
