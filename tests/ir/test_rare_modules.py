import subprocess
import sys

CHECK = """
import sys
from graphferry.ir.registry import OPS
from graphferry.mappings.from_tf.registry import MAPPERS

def rules(op):
    return op.infer, op.kernel, op.decompose, op.symbolic, op.widens, op.traits, op.gradient, op.folds

assert MAPPERS.get("Conv2D") and OPS.get("Conv")
assert not {"graphferry.ir.ops.quantized.gguf", "graphferry.mappings.from_tf.control_flow.loops"} & set(sys.modules)
ops, mappers = {name: rules(op) for name, op in OPS.entries.items()}, dict(MAPPERS.entries)
assert MAPPERS.get("While") and OPS.get("Attention")
assert [name for name in ops if rules(OPS.loaded()[name]) != ops[name]] == []
assert [name for name in mappers if MAPPERS.loaded()[name] != mappers[name]] == []
"""


def test_rare_modules_load_on_demand_and_change_no_common_entry():
    result = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
