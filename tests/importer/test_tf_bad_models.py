"""Graphs and SavedModels that break the rules, or the limits."""

import re

import pytest
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from graphferry.formats.tf import schemas
from harness.graph_text import FLOAT, calling, const, function, graph_def, library, node, placeholder
from harness.refusals import refusal

X = placeholder("x")
CONTROL, ESCAPED = r"\033[2J\r\302\233", r"\x1b[2J\r\x9b"
LFS = b"version https://git-lfs.github.com/spec/v1\n"
SHARD = "variables/variables.data-00000-of-00001"


BAD_GRAPHS = {
    "cycle: a <- b <- a": [X, node("a", "Add", "x", "b"), node("b", "Neg", "a"), node("y", "Neg", "b", T=FLOAT)],
    "cycle, and no output": [node("a", "Neg", "b"), node("b", "Neg", "a")],
    "cycle: y <- y": [X, node("y", "Neg", "x", "^y"), node("z", "Neg", "y", T=FLOAT)],
    "'f' is recursive": [X, node("y", "f", "x"), library(calling("f", "g"), calling("g", "f"))],
    "dangling input: there is no node 'gone'": [node("y", "Neg", "gone", T=FLOAT)],
    "dangling input: 'x:1'": [X, node("y", "Neg", "x:1", T=FLOAT)],
    "duplicate name": [X, X],
    "'T': its type should be type, but is int": [X, node("y", "Neg", "x", T="i: 1")],
    "'T' is missing": [X, node("y", "Neg", "x")],
    "'data_format' cannot be 'WHCN'": [X, node("y", "BiasAdd", "x", "x", T=FLOAT, data_format='s: "WHCN"')],
    "wrong input count: Neg takes 1 here, not 2": [X, node("y", "Neg", "x", "x", T=FLOAT)],
    "wrong input count: 'f' takes 1, not 2": [X, node("y", "f", "x", "x"), library(function("f", result="a"))],
    "'g' is missing": [
        X,
        node(
            "y", "PartitionedCall", "x", f='func { name: "g" }', Tin=f"list {{ {FLOAT} }}", Tout=f"list {{ {FLOAT} }}"
        ),
    ],
    "version 99999, which is newer": [X, "versions { min_consumer: 99999 }"],
    "'novel': it is newer": [X, node("y", "Neg", "x", T=FLOAT, novel="b: true"), "versions { producer: 99999 }"],
    "bytes disagree with the shape": [const("c", [2], 'tensor_content: "1234"'), node("y", "Neg", "c", T=FLOAT)],
    "graph is empty": ["versions { producer: 27 }"],
}


@pytest.mark.parametrize("cause", BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_cause(cause, tmp_path):
    (tmp_path / "model.pb").write_bytes(graph_def(*BAD_GRAPHS[cause]).SerializeToString())
    assert re.match(f"error: {tmp_path}/model.pb: .*{cause}", refusal(tmp_path / "model.pb"))


@pytest.mark.parametrize(
    "nodes",
    [
        [node(CONTROL, "Neg", CONTROL), node("y", "Neg", CONTROL, T=FLOAT)],
        [node("y", CONTROL, "x")],
        [node("y", "Neg", CONTROL, T=FLOAT)],
        [node("y", "BiasAdd", "x", "x", T=FLOAT, data_format=f's: "{CONTROL}"')],
    ],
)
def test_control_characters_are_escaped_in_errors(nodes, tmp_path):
    (tmp_path / "m.pbtxt").write_text("".join([X, *nodes]))
    assert ESCAPED in refusal(tmp_path / "m.pbtxt")


def test_control_characters_are_escaped_in_results(tmp_path):
    (tmp_path / "m.pbtxt").write_text(const(f"{CONTROL}w", [], "") + node(CONTROL, "Neg", f"{CONTROL}w", T=FLOAT))
    result = CliRunner().invoke(main, ["run", str(tmp_path / "m.pbtxt")], color=True)
    for text in (result.stdout, str(graphferry.import_graph(tmp_path / "m.pbtxt"))):
        assert ESCAPED in text
        assert text.replace("\n", "").isprintable()


def test_errors_name_the_file_the_node_and_the_op_in_printable_text(tmp_path):
    (tmp_path / "m.pbtxt").write_text(X + node(r"\033[2Jy", "Neg", "x", "x", T=FLOAT))
    with pytest.raises(graphferry.Error) as caught:
        graphferry.import_graph(tmp_path / "m.pbtxt")
    assert str(caught.value).startswith(rf"{tmp_path}/m.pbtxt: node '\x1b[2Jy' (Neg): ")


def flip(data):
    return bytes([data[0] ^ 1]) + data[1:]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (SHARD, None, "shard of the checkpoint is missing"),
        (SHARD, lambda data: data[:10], "truncated"),
        (SHARD, flip, "checksum mismatch"),
        (SHARD, lambda data: LFS, "git lfs pull"),
        ("variables/variables.index", None, "index of the checkpoint is missing"),
        ("variables/variables.index", lambda data: data[:-1], "truncated"),
        ("variables/variables.index", lambda data: LFS, "git lfs pull"),
        ("saved_model.pb", lambda data: data[:3000], "truncated"),
        ("assets/words.txt", None, "asset 'assets/words.txt' is missing"),
        ("assets/words.txt", lambda data: LFS, "git lfs pull"),
        ("assets/words.txt", lambda data: b"a\n\nb\n", "line 2"),
    ],
)
def test_a_damaged_saved_model(own_copy, name, damage, cause):
    path = own_copy / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert cause in refusal(own_copy)


@pytest.mark.parametrize("name", ["../../private.txt", "{folder}/private.txt"])
def test_an_asset_outside_the_folder(own_copy, name):
    (own_copy.parent / "private.txt").write_text("secret\n")
    proto = schemas.parse("SavedModel", (own_copy / "saved_model.pb").read_bytes())
    proto.meta_graphs[0].asset_file_def[0].filename = name.format(folder=own_copy.parent)
    (own_copy / "saved_model.pb").write_bytes(proto.SerializeToString())
    assert "outside the model's folder" in refusal(own_copy)
