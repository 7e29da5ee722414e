"""GraphDefs written by hand, for graphs that TensorFlow would not build."""

from google.protobuf import text_format

from graphferry.formats.tf import schemas

FLOAT = "type: DT_FLOAT"


def node(name, op, *inputs, field="node", **attrs):
    """Each attribute is the text of an AttrValue."""
    parts = [f'name: "{name}" op: "{op}"', *(f'input: "{source}"' for source in inputs)]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f"{field} {{ {' '.join(parts)} }}\n"


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, shape=(2,)):
    return node(name, "Placeholder", dtype=FLOAT, shape=f"shape {{ {dims(shape)} }}")


def const(name, shape, content):
    return node(
        name, "Const", dtype=FLOAT, value=f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims(shape)} }} {content} }}"
    )


def function(name, *nodes, result):
    """A function of one float `a`. Its nodes need field="node_def"."""
    signature = f'name: "{name}" input_arg {{ name: "a" {FLOAT} }} output_arg {{ name: "r" {FLOAT} }}'
    return f'function {{ signature {{ {signature} }} {"".join(nodes)} ret {{ key: "r" value: "{result}" }} }}\n'


def library(*functions):
    return f"library {{ {''.join(functions)} }}\n"


def graph_def(*parts):
    return text_format.Parse("".join(parts), schemas.message_class("GraphDef")())


def calling(name, callee, times=1):
    calls = [node(f"n{i + 1}", callee, f"n{i}:r:0" if i else "a", field="node_def") for i in range(times)]
    return function(name, *calls, result=f"n{times}:r:0")


def tower(height, calls):
    """Functions that each call the next one `calls` times."""
    functions = [calling(f"f{level}", f"f{level + 1}", calls) for level in range(height)]
    return [placeholder("x"), node("y", "f0", "x"), library(*functions, function(f"f{height}", result="a"))]
