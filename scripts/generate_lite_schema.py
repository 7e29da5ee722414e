"""Write the installed LiteRT's flatbuffer schema to formats/lite/schema.json.

usage: python scripts/generate_lite_schema.py

The package holds no .fbs file, so the schema is read from the code that flatc generated from it.
"""

import ast
import importlib.metadata
import inspect
import json
import re
from pathlib import Path

from ai_edge_litert import schema_py_generated

TARGET = Path(__file__).parent.parent / "formats" / "lite" / "schema.json"

# That code treats an enum as a plain integer, so it alone cannot say which field holds which.
ENUM_FIELDS = {
    "ActivationFunctionType": r"\w+\.fused_activation_function",
    "BuiltinOperator": r"OperatorCode\.builtin_code",
    "CombinerType": r"\w+\.combiner",
    "DimensionType": r"DimensionMetadata\.format",
    "FullyConnectedOptionsWeightsFormat": r"\w+\.weights_format",
    "LSHProjectionType": r"LSHProjectionOptions\.type",
    "LSTMKernelType": r"\w+\.kernel_type",
    "MirrorPadMode": r"MirrorPadOptions\.mode",
    "Padding": r"(?!Stablehlo)\w+\.padding",
    "ReduceWindowFunction": r"\w+\.reduce_function",
    "RngAlgorithm": r"\w+\.algorithm",
    "StablehloComparisonDirection": r"\w+\.comparison_direction",
    "StablehloComparisonType": r"\w+\.compare_type",
    "TensorType": r"(Tensor|VariantSubType)\.type|\w+\.\w*(_bias_type|_data_type|out_type|output_type|_dtype)",
}


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def describe(table, name, adder, accessor, source):
    """One field, from the function that writes it and the method that reads it."""
    call = adder.body[0].value
    field = {"slot": ast.literal_eval(call.args[0])}
    code = ast.unparse(accessor)
    if "Table(bytearray()" in code:
        field["type"] = re.search(rf"= (\w+)Creator\(self\.\w+, \w+\.{name}\(\)\)", source)[1]
    elif "_tab.String(" in code:
        field["type"] = "string"
    else:
        inner = re.search(r"obj = (\w+)\(\)", code)
        field["type"] = inner[1] if inner else re.search(r"Get\(flatbuffers\.number_types\.(\w+)Flags", code)[1].lower()
    if "_tab.Vector(" in code:
        field["is_vector"] = True
    elif call.func.attr != "PrependUOffsetTRelativeSlot":
        field["default"] = ast.literal_eval(accessor.body[-1].value)
    for enum, pattern in ENUM_FIELDS.items():
        if re.fullmatch(pattern, f"{table}.{snake_case(name)}"):
            field["enum"] = enum
    return field


def schema():
    source = inspect.getsource(schema_py_generated)
    statements = ast.parse(source).body
    functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    tables, enums, unions = {}, {}, {}
    for node in (node for node in statements if isinstance(node, ast.ClassDef)):
        methods = {method.name: method for method in node.body if isinstance(method, ast.FunctionDef)}
        if not methods:
            members = {line.targets[0].id: ast.literal_eval(line.value) for line in node.body}
            (unions if f"{node.name}Creator" in functions else enums)[node.name] = members
        elif "Init" in methods:
            tables[node.name] = {
                snake_case(name): describe(node.name, name, functions[f"{node.name}Add{name}"], method, source)
                for name, method in methods.items()
                if f"{node.name}Add{name}" in functions
            }
    for fields in tables.values():  # the slot before a union says which member it holds
        for name in [name for name, field in fields.items() if field["type"] in unions]:
            assert fields.pop(f"{name}_type")["slot"] == fields[name]["slot"] - 1
    return {"litert": importlib.metadata.version("ai-edge-litert"), "tables": tables, "enums": enums, "unions": unions}


def main():
    """One line for each table, enum and union."""
    parts = []
    for key, part in schema().items():
        if isinstance(part, dict):
            lines = ",\n".join(f'"{name}":{json.dumps(x, separators=(",", ":"))}' for name, x in part.items())
            parts.append(f'"{key}":{{\n{lines}\n}}')
        else:
            parts.append(f'"{key}":"{part}"')
    TARGET.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
