"""A conversion loads only the formats and the op families that its model uses."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CONVERT = """
import sys
from graphferry.cli import main
main(["convert", *sys.argv[1:], "--no-verify"], standalone_mode=False)
print(*sys.modules)
"""
NEVER = r"""
    ^(tensorflow|keras|jax|onnxruntime|openvino|ai_edge_litert|rich|PIL|re2|dask)$
    | ^graphferry\.(executor|verification\.(judging|locating|running|sampling))
    | ^graphferry\.(formats|importer|exporter|mappings)\.(from_|to_)?(lite|tfjs|stablehlo)
    | \.ops\.(images|linalg\.(eigenvalues|factorizations)|ml|nn\.(attention|recurrent)|quantized|special\.gamma|text)
    | \.from_tf\.(control_flow|images|random|text)
    | \.passes\.(attention_fusion|differentiate|recurrent_loops)
    | tensorrt
"""


@pytest.mark.parametrize(
    ("source", "target", "others"),
    [
        ("keras_cnn/saved_model", "m.onnx", r"importer\.onnx|exporter\.tf|to_tf|v1_loops"),
        ("onnx_cnn/model.onnx", "m.onnx", r"importer\.tf|exporter\.tf|from_tf|to_tf"),
    ],
)
def test_what_a_cnn_leaves_unloaded(tmp_path, source, target, others):
    command = [sys.executable, "-c", CONVERT, ROOT / "fixtures" / source, tmp_path / target]
    modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert "graphferry.ir.ops.nn.convolutions" in modules
    assert [name for name in modules if re.search(f"{NEVER}|{others}", name, re.VERBOSE)] == []


def test_the_indexes_follow_the_tables():
    result = subprocess.run([sys.executable, ROOT / "scripts/generate_op_index.py", "--check"], capture_output=True)
    assert result.returncode == 0, result.stderr
