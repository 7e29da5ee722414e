"""Writes docs/ops.md from the tables of ops. Run it after adding a mapper or changing its limits."""

import textwrap
from itertools import groupby
from pathlib import Path

from graphferry.exporter.lite.refusals import REASONS
from graphferry.mappings.to_lite.calls import SAME
from graphferry.mappings.to_lite.kernels import KERNELS
from graphferry.op_support import NO, YES, Support, lite_ops, onnx_ops, stablehlo_ops, tensorflow_ops

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"

INTRODUCTION = """\
# Supported ops

An op *executes* if `graphferry run` computes it, with no framework installed. It *converts* if it can be written in
the other framework's format. A model with an op that is not listed is refused, with all such ops named at once.

```sh
graphferry ops                      # this page's tables
graphferry ops resize pool --json   # the ops with one of these words in their name
graphferry ops --from onnx
```

`python scripts/generate_ops_page.py` writes this page."""

TENSORFLOW = """\
Each mapper is compared with TensorFlow on drawn shapes, dtypes, attributes and edge values, in the executor and in the
written ONNX file. `GRAPHFERRY_DRAWS=100 pytest tests/from_tf` draws more graphs than CI does. For all ops:

- Where an op needs a rank that is unknown, it gets a branch for each rank up to 6, and fails in a run with a higher
  one. With three such inputs, or on a list, it is refused. `--shape` supplies the rank, which gives a smaller model.
- A division by a constant number is a product with its reciprocal, as TensorFlow's graph optimiser makes it.
- An attribute that a mapper does not handle is refused, unless it has its default value.
- Input that TensorFlow rejects while it runs, such as an index out of range, may give a value instead of an error."""

ONNX = """\
These are the ops of ONNX's standard domains, and those of ONNX Runtime's own that graphferry reads. A TensorFlow model
cannot take or give a sequence, an optional, a map, an 8-bit float or a type narrower than 8 bits."""

LITE = """\
These are the builtin ops that LiteRT has kernels for, and the custom ops of published models. Each is compared with
LiteRT. A Flex op is read as TensorFlow's: see [TensorFlow Lite as a source](lite-sources.md)."""

STABLEHLO = """\
These are the ops inside a [model from JAX](jax-sources.md). A name that begins with `@` is a custom call. Each is
compared with XLA."""

WRITING_LITE = """\
An op that executes can be [written as TensorFlow Lite](lite-targets.md), but for the cases below. The message names the
node, and `--inputs` and `--outputs` cut the model around it. The model itself cannot take or give a sequence, a map, an
8-bit float or a type narrower than 8 bits, nor give an optional. An op that needs the rank of more than two inputs of
unknown rank is refused too; `--shape` supplies them."""


def section(framework: str, target: str, preface: str, rows: list[Support]) -> list[str]:
    executing, converting = sum(row.executes for row in rows), sum(row.converts != NO for row in rows)
    plain = [row.op for row in rows if row[1:] == (True, YES, "")]
    limited = sorted((row for row in rows if row.op not in plain), key=lambda row: (row.limits, *row[1:3]))
    groups = sorted(([row.op for row in group], key) for key, group in groupby(limited, lambda row: row[1:]))
    table = ["| Ops | Executes | Converts | Limits |", "|---|---|---|---|"] + [
        f"| {', '.join(ops)} | {YES if executes else NO} | {converts} | {escaped(limits)} |"
        for ops, (executes, converts, limits) in groups
    ]
    by_initial = (", ".join(group) for _, group in groupby(plain, lambda op: op.rpartition(".")[0] or op[0]))
    return [
        f"## {framework}",
        f"{executing} ops execute, and {converting} of them convert to {target}.",
        preface,
        f"### {framework} ops with limits",
        "\n".join(table),
        f"### {framework} ops that execute and convert without further limits",
        "\n".join(textwrap.fill(line, 120, initial_indent="- ", subsequent_indent="  ") for line in by_initial),
    ]


def writing_lite() -> list[str]:
    table = ["| A node is refused because | Such as |", "|---|---|"]
    table += [f"| {reason} | {examples} |" for reason, examples in REASONS.items()]
    ops = textwrap.fill(", ".join(sorted(KERNELS.keys() - {SAME})), 120)
    return ["## Writing TensorFlow Lite", WRITING_LITE, "\n".join(table), "The builtin ops that it becomes are:", ops]


def escaped(text: str) -> str:
    return text.replace("*", r"\*").replace("|", r"\|")


def page() -> str:
    tensorflow = section("TensorFlow", "ONNX", TENSORFLOW, tensorflow_ops())
    onnx, lite = section("ONNX", "TensorFlow", ONNX, onnx_ops()), section("TensorFlow Lite", "ONNX", LITE, lite_ops())
    stablehlo = section("StableHLO", "ONNX", STABLEHLO, stablehlo_ops())
    return "\n\n".join([INTRODUCTION, *tensorflow, *onnx, *lite, *stablehlo, *writing_lite()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
