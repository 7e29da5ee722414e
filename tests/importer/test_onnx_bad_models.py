"""Each bad ONNX file is refused with its cause."""

import tracemalloc

import onnx
import pytest

import graphferry
from harness.onnx_models import Fixed, normal, one_node, parse
from harness.refusals import refusal

LOCAL = '\n<domain: "local", opset_import: ["": 18, "local": 1]>\n'


def graph(nodes, functions="", **keywords):
    return parse(f"g (float[4] x, int64 n) => (y) {{ {nodes} }}{functions}", **keywords)


def calls(depth, body):
    """F0 calls F1, and so on."""
    functions = "".join(f"{LOCAL}F{i} (a) => (b) {{ {body.format(f'local.F{i + 1}')} }}" for i in range(depth))
    return graph("y = local.F0(x)", f"{functions}{LOCAL}F{depth} (a) => (b) {{ b = Neg(a) }}")


def growing_loops(depth):
    """Each loop starts from a fixed size and makes it grow, so each body is traced more than once."""
    nodes = "y0 = Concat <axis = 0> (s1, x)"
    for i in range(1, depth + 1):
        nodes += f" t{i} = Concat <axis = 0> (y{i - 1}, x)"
        body = f"b (int64 i{i}, bool c{i}, float[?] s{i}) => (c{i}, t{i}) {{ {nodes} }}"
        nodes = f'y{i} = Loop <body = {body}> (n, "", x)'
    return graph(f"{nodes} y = Identity(y{depth})")


@pytest.fixture
def refused(tmp_path):
    def message(model):
        (tmp_path / "bad.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        text = refusal(tmp_path / "bad.onnx")
        assert str(tmp_path) in text
        return text

    return message


BAD = {
    "cycle through": graph("t = Add(x, y) y = Neg(t)"),
    "'y' (Add): dangling input: nothing in the graph is called 'lost'": graph("y = Add(x, lost)"),
    "dangling output": graph("t = Neg(x)"),
    "two tensors are called 'y'": graph("y = Neg(x) y = Abs(x)"),
    "two tensors are called 'x'": graph("x = Neg(n) y = Abs(x)"),
    "two initializers are called 'w'": parse("g () => (w) <float w = {1}, float w = {2}> {}"),
    "two attributes have the same name": graph("y = Softmax <axis = 0, axis = 0> (x)"),
    "two functions have the same name": graph("y = local.F(x)", f"{LOCAL}F (a) => (b) {{ b = Neg(a) }}" * 2),
    "'axis' has the wrong type: it must be int, but is string": graph('y = Softmax <axis = "0"> (x)'),
    "no attribute 'axes' at this opset": graph("y = Squeeze <axes = [0]> (x)"),
    "lacks its attribute 'to'": graph("y = Cast(x)"),
    "Add cannot take 1 inputs": graph("y = Add(x)"),
    "Neg cannot have 2 outputs": graph("t, y = Neg(x)"),
    "inputs of one dtype": graph("y = Add(x, n)"),
    "subgraph has 0 inputs, but is given 3": graph('y = Loop <body = b () => (x) {}> (n, "", x)'),
    "no outputs": parse("g (float[4] x) => () {}"),
    "the input 'x': its type is missing": parse("g (x) => (y) { y = Neg(x) }"),
    "opset 30 of ONNX is newer than 29": graph("y = Neg(x)", opset=30),
    "opset 6 is older than 7": graph("y = Add(x, x)", opset=6),
    "Gelu (not in the model's opset, 18)": graph("y = Gelu(x)"),
    "the function 'F' is recursive": graph(
        "y = local.F(x)", f"{LOCAL}F (a) => (b) {{ b = local.G(a) }}{LOCAL}G (a) => (b) {{ b = local.F(a) }}"
    ),
    "nested more than 48 deep": calls(500, "b = {0}(a)"),
    "expand to more than 1,000,000 nodes": calls(40, "t = {0}(a) b = {0}(t)"),
    "control flow is nested more than 24 deep": growing_loops(26),
    "too long to translate": growing_loops(22),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_graph(cause, refused):
    assert cause in refused(BAD[cause])


def test_all_unknown_ops_are_named_together(refused):
    message = refused(graph("[one] a = local.Odd(x) b = local.Odd(a) [two] c = local.Relu(b) y = Strange(c)"))
    for line in ("local.Odd: 2, such as node 'one'", "local.Relu: 1, such as node 'two'", "Strange: 1", "--outputs"):
        assert line in message


def test_control_characters_in_a_name_are_escaped(refused):
    model = graph("y = local.Odd(x)")
    model.graph.node[0].name = "\x1b[2J"
    assert r"\x1b[2J" in refused(model)


@pytest.mark.parametrize("rows", [4, 100_000])
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_truncated_file(rows, kept, refused):
    data = one_node("Neg", Fixed(normal(rows, 4)))[0].SerializeToString()
    assert "truncated" in refused(data[: int(len(data) * kept)])


@pytest.mark.parametrize(
    ("dims", "content", "cause"),
    [
        ([5], {"raw_data": bytes(16)}, "takes 20 bytes, but it holds 16"),
        ([5], {"float_data": [1.0]}, "another number of elements"),
        ([10**6, 10**6], {"raw_data": bytes(4)}, "takes 4000000000000 bytes"),
        ([10**6, 10**6], {}, "another number of elements"),
        ([-4], {}, "impossible shape"),
    ],
)
def test_bytes_that_disagree_with_the_shape(dims, content, cause, refused):
    model = graph("y = Neg(w)")
    model.graph.initializer.add(name="w", dims=dims, data_type=onnx.TensorProto.FLOAT, **content)
    assert cause in refused(model)


def test_a_huge_fill_allocates_nothing():
    text = "g () => (y) <int64[2] s = {1000000, 1000000}> { t = ConstantOfShape(s) y = Exp(t) }"
    graphferry.import_graph(graph("y = Neg(x)"))  # loads the modules
    tracemalloc.start()
    imported = graphferry.import_graph(parse(text))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert imported.outputs[0].shape == (10**6, 10**6) and peak < 2**20


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone"}, "'gone' is missing"),
        ({"location": "../outside"}, "points outside"),
        ({"location": "{outside}"}, "points outside"),
        ({"location": "link"}, "links to a file outside"),
        ({"location": "pointer"}, "git lfs pull"),
        ({"location": "data", "offset": "8"}, "truncated"),
        ({"location": "data", "offset": "-8"}, "truncated"),
        ({"location": "data", "offset": "x"}, "not a number"),
        ({"location": "data", "length": "8"}, "takes 16 bytes, but it holds 8"),
        ({}, "not a regular file"),
    ],
)
def test_bad_external_data(entries, cause, tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    folder.mkdir()
    outside.write_bytes(bytes(16))
    (folder / "data").write_bytes(bytes(16))
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "link").symlink_to(outside)
    model = graph("y = Add(x, w)")
    listed = [{"key": key, "value": value.format(outside=outside)} for key, value in entries.items()]
    model.graph.initializer.add(name="w", dims=[4], data_type=1, data_location="EXTERNAL", external_data=listed)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    assert cause in refusal(folder / "m.onnx")
    with pytest.raises(graphferry.Error, match="Give the path of the model"):
        graphferry.import_graph(model)
