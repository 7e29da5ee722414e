"""Cut, corrupt and mutated files must import, or be refused with a graphferry.Error."""

import copy
import struct

import numpy as np
import pytest
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray, read_model_from_bytearray

import graphferry
from harness.fuzzing import NUMBERS, fuzz, mutate_bytes, read_constants
from harness.lite_cases import CASES, fed
from harness.lite_models import CONVERTED, LiteFile, options, result, single

MUTATED = ("arrays", "control_flow", "flex", "images", "layers_int8", "recurrent_int8", "resources", "sparse")


def read(path, data):
    path.write_bytes(data)
    read_constants(graphferry.import_graph(path))


def refusal(file, folder):
    with pytest.raises(graphferry.Error) as caught:
        graphferry.import_graph(file.save(folder / "model.tflite"))
    assert "model.tflite" in str(caught.value)
    return str(caught.value)


def test_a_file_that_is_cut_anywhere_says_so(tmp_path):
    data = (CONVERTED / "sparse.tflite").read_bytes()
    for size in range(8, len(data) - 4, 37):
        with pytest.raises(graphferry.Error, match=r"(?s)model.tflite: the file is damaged or cut short.*download"):
            read(tmp_path / "model.tflite", data[:size])


def test_a_tensor_that_nothing_makes(tmp_path):
    file = single("ADD", [fed(2), result(np.float32, 2)])
    assert "node 't2' (ADD): dangling input: the tensor 't1'" in refusal(file, tmp_path)


def test_a_weight_that_is_too_short(tmp_path):
    file = single("ADD", [fed(2), np.float32([1, 2])])
    file.graph.tensors[1].shape = [2**30, 2**30]
    assert "the tensor 't1' has 8 bytes" in refusal(file, tmp_path)


def test_an_output_of_another_type(tmp_path):
    assert "it gives float32, but 't1' is int32" in refusal(single("SIN", [fed(2)], [np.int32]), tmp_path)


def calls(file, subgraph, x):
    table = options("StableHLOComposite", name="call", decomposition_subgraph_index=subgraph)
    file.add("STABLEHLO_COMPOSITE", [x], [y := result(np.float32)], table)
    return y


def test_subgraphs_that_call_themselves_or_nothing(tmp_path):
    for subgraph, cause in ((0, "call themselves"), (7, "refers to subgraph 7 of 1")):
        calls(file := LiteFile(), subgraph, fed(2))
        assert cause in refusal(file, tmp_path)


def test_subgraphs_that_double_at_each_level(tmp_path):
    file = LiteFile()
    for level in range(1, 40):
        calls(file, level, calls(file, level, fed(2)))
        file.begin()
    file.graph.outputs = [file.index(fed(2))]
    assert "expand to more than 32 times" in refusal(file, tmp_path)


def test_tables_that_share_what_they_point_at(tmp_path):
    """One operator code with a long name stands 4,000 times in the list of them."""
    file = single("x" * 4000, [fed(2)])
    file.model.operatorCodes += [copy.copy(file.model.operatorCodes[0]) for _ in range(4000)]
    for code in file.model.operatorCodes[1:]:
        code.customCode = None
    data = bytearray(convert_object_to_bytearray(file.model))
    start = data.index(struct.pack("<I", 4001)) + 4
    (first,) = struct.unpack_from("<I", data, start)
    struct.pack_into("<4001I", data, start, *range(first, first - 4 * 4001, -4))
    with pytest.raises(graphferry.Error, match="its tables stand for more than 16 times its size"):
        read(tmp_path / "model.tflite", data)


def places(holder):
    """Every number that a table or a list holds, at any depth. The bytes of weights are left out."""
    for key, value in list(enumerate(holder) if isinstance(holder, list) else vars(holder).items()):
        if isinstance(value, int | float | np.number) and not str(key).endswith(("OptionsType", "Options2Type")):
            yield holder, key
        elif isinstance(value, list) or hasattr(value, "Pack"):
            yield from places(value)


def mutate_fields(rng, data):
    """Mutants that still parse, and so reach the mappers."""
    model = read_model_from_bytearray(data)
    found = list(places(model.subgraphs)) + list(places(model.operatorCodes))
    for holder, key in rng.sample(found, rng.choice([1, 1, 2, 4])):
        number = rng.choice([*NUMBERS[:-2], rng.randrange(60), rng.randrange(210)])
        if isinstance(holder, list) and rng.random() < 0.2:
            del holder[key : key + 1]
        elif isinstance(holder, list):
            holder[key : key + 1] = [number]
        else:
            setattr(holder, key, number)
    try:
        return convert_object_to_bytearray(model)
    except (TypeError, OverflowError, struct.error):  # out of the field's range
        return data


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_fields])
def test_mutants_of_converted_files(mutate, tmp_path):
    files = [(CONVERTED / f"{name}.tflite").read_bytes() for name in MUTATED]
    fuzz(lambda rng: read(tmp_path / "model.tflite", mutate(rng, rng.choice(files))))


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_fields])
def test_mutants_of_single_ops(mutate, tmp_path):
    files = [bytes(convert_object_to_bytearray(file.model)) for file, _ in CASES.values()]
    fuzz(lambda rng: read(tmp_path / "model.tflite", mutate(rng, rng.choice(files))))
