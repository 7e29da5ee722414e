"""`graphferry ops`, its page, and what they claim about ONNX's ops. from_tf/test_coverage.py has TensorFlow's."""

import json
import re
import runpy
from pathlib import Path

from graphferry.exporter.tf.graph_def import write_graph
from graphferry.formats.options import Writing
from graphferry.importer.onnx import import_onnx
from graphferry.ir.errors import Unsupported
from graphferry.op_support import NO, onnx_ops
from harness.onnx_nodes import all_cases
from harness.pairs import cli

ROOT = Path(__file__).parents[2]


def test_the_page_is_what_its_generator_writes():
    generator = runpy.run_path(str(ROOT / "scripts/generate_ops_page.py"))
    is_current = generator["PAGE"].read_text(encoding="utf-8") == generator["page"]()
    assert is_current, "run: python scripts/generate_ops_page.py"


def test_both_frameworks_are_listed():
    listed = json.loads(cli("ops", "--json").stdout)
    assert len(listed["tensorflow"]) >= 450
    assert {"op": "Switch", "executes": True, "converts": "yes", "limits": ""} in listed["tensorflow"]
    assert {"Conv", "ai.onnx.ml.Scaler", "com.microsoft.FastGelu"} <= {row["op"] for row in listed["onnx"]}


def test_words_pick_ops_by_name():
    lines = cli("ops", "decodewav", "REVERSEV2", "--from", "tensorflow").stdout.splitlines()
    assert [re.split(" {2,}", line) for line in lines] == [
        ["TensorFlow op", "executes", "to ONNX", "limits"],
        ["DecodeWav", "yes", "no", "the executor runs it, but ONNX cannot express it"],
        ["ReverseV2", "yes", "yes"],
    ]
    assert cli("ops", "Teleport").stdout == "No supported op has such a name.\n"


def test_the_claims_hold_for_a_node_test_of_each_onnx_op(tmp_path):
    claims = {row.op.rpartition(".")[2]: row for row in onnx_ops() if not row.op.startswith("com.")}
    shown = {}
    for case in all_cases():
        op, *others = case.ops
        if others or op in shown:
            continue
        graph = import_onnx(case.model)
        try:
            write_graph(graph, tmp_path / f"{case.name}.pb", Writing(optimize=False))
            shown[op] = True
        except Unsupported as refusal:
            if "a TensorFlow model cannot" not in str(refusal):  # that is about the interface, not the op
                shown[op] = False
    assert len(shown) > 180
    assert all(claims[op].executes for op in shown)
    assert {op: claims[op].converts != NO for op in shown} == shown
