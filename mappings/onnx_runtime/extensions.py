"""The op of onnxruntime-extensions that graphferry writes, so that a check can look inside such a file."""

from graphferry.ir.builder import Builder
from graphferry.ir.schemas import EXTENSIONS_DOMAIN
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.registry import runtime_op


@runtime_op("StringRegexReplace", domain=EXTENSIONS_DOMAIN)
def regex_replace(b: Builder, x: Value, pattern: Value, rewrite: Value, *, global_replace: int = 1) -> Value:
    texts = {"pattern": pattern.require_constant("the pattern"), "rewrite": rewrite.require_constant("the replacement")}
    return b.many("RegexReplace", x, everywhere=global_replace, **{key: text.item() for key, text in texts.items()})[0]
