import json
import runpy
from pathlib import Path

from graphferry.formats.lite import schema

SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_lite_schema.py"


def test_the_schema_has_not_drifted_from_litert():
    """If it has, run the script, and review the new ops and options."""
    installed, shipped = runpy.run_path(str(SCRIPT))["schema"](), json.loads(schema.PATH.read_text())
    assert installed | {"litert": ""} == shipped | {"litert": ""}


def test_fields_have_slots_types_and_defaults():
    assert schema.TABLES["Conv2DOptions"]["dilation_w_factor"] == (4, "int32", False, 1, None)
    assert schema.TABLES["Conv2DOptions"]["padding"].enum == "Padding"
    assert schema.TABLES["Operator"]["builtin_options"] == (4, "BuiltinOptions", False, None, None)
    assert schema.TABLES["ResizeBilinearOptions"]["align_corners"].slot == 2  # after two that were deprecated
    kinds = {*schema.SCALARS, *schema.TABLES, *schema.UNIONS, "string"}
    assert {field.type for fields in schema.TABLES.values() for field in fields.values()} <= kinds
