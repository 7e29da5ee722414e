"""The dtype, the shape and the names of the dynamic dims of each input."""

import re
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral

from graphferry.formats.options import Shapes
from graphferry.formats.tf.dtypes import RESOURCE, VARIANT
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.records import parse_ref
from graphferry.formats.tf.tensors import Shape
from graphferry.importer.tf.boundary import Input
from graphferry.importer.tf.signatures import Signature
from graphferry.ir.dims import Dim, Sym
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import BadArgument, Unsupported, suggest
from graphferry.ir.graph import Graph, Node
from graphferry.ir.types import TensorType

Spec = tuple[DType, list[int | str] | None]

_DECLARING = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def input_specs(
    graph: GraphDef,
    inputs: list[Input],
    signature: Signature | None,
    shapes: Shapes,
    upstream: Callable[[Input], TensorType | None],
) -> dict[str, Spec]:
    """`upstream` infers the type of a tensor that the graph is cut at, from the part that is cut away."""
    given = {_match(name, inputs).name: shape for name, shape in shapes.items()}
    taken = {dim for shape in given.values() for dim in shape if isinstance(dim, str)}
    specs: dict[str, Spec] = {}
    for feed in inputs:
        dtype = _dtype(graph, feed)
        if feed.producer.op in _DECLARING:
            shape = feed.producer.attrs["shape"]
        else:
            shape = graph.recorded_shape(feed.ref)
            if shape is None and feed.producer.op.startswith("IteratorGetNext"):
                shape = dict(enumerate(feed.producer.attrs["output_shapes"])).get(feed.ref[1])
            if (dtype is None or (shape is None and feed.name not in given)) and (inferred := upstream(feed)):
                dtype, shape = inferred.dtype, _plain(inferred)
        if dtype is None or dtype in (RESOURCE, VARIANT):
            raise Unsupported(f"{feed.name!r} cannot be an input: it is not a tensor of a known type")
        if shape is None and signature:
            shape = signature.shapes.get(feed.ref) or None  # old signatures write an unknown shape as an empty one
        dims = pinned(feed.name, shape, given[feed.name]) if feed.name in given else shape
        specs[feed.name] = dtype, None if dims is None else list(named_dims(feed.name, dims, taken))
    return specs


def _match(name: str, inputs: list[Input]) -> Input:
    for feed in (*(x for x in inputs if x.name == name), *(x for x in inputs if x.ref == parse_ref(name))):
        return feed
    raise BadArgument(
        f"a shape is given for {name!r}, which is no input", remedy=suggest(name, (x.name for x in inputs))
    )


def _dtype(graph: GraphDef, feed: Input) -> DType | None:
    node, index = feed.producer, feed.ref[1]
    definition = graph.op_def(node.op)
    if definition is None or (definition.attr_types and not node.attrs):  # an unknown op, or an end of an inlined call
        return None
    dtypes = [dtype for arg in definition.outputs for dtype in arg.dtypes(node.attrs)]
    if index >= len(dtypes):
        raise BadArgument(f"the model has no tensor {feed.name!r}: {node.op} has {len(dtypes)} outputs")
    return dtypes[index]


def _plain(type: TensorType) -> Shape | None:
    return None if type.shape is None else tuple(dim if isinstance(dim, int) else None for dim in type.shape)


def pinned(name: str, declared: Shape | None, given: Sequence[int | str | None]) -> Sequence[int | str | None]:
    """`given` may fix or name what the model leaves open. None and -1 keep a dim as it is."""
    if isinstance(given, str) or not all(map(_is_dim, given)):
        raise BadArgument(f"{given!r} is no shape for {name!r}", remedy="Give a list of sizes, names and None.")
    dims = [None if dim is None or dim == -1 else dim if isinstance(dim, str) else int(dim) for dim in given]
    if declared is None:
        return dims
    pairs = list(zip(declared, dims, strict=False))
    if len(declared) != len(dims) or any(old is not None and new not in (None, old) for old, new in pairs):
        raise BadArgument(f"{name!r} has the shape {list(declared)}, which {list(given)} contradicts")
    return [old if new is None else new for old, new in pairs]


def _is_dim(dim: object) -> bool:
    return dim is None or (isinstance(dim, str) and dim != "") or (isinstance(dim, Integral) and int(dim) >= -1)


def named_dims(input_name: str, dims: Sequence[int | str | None], taken: set[str]) -> Iterator[int | str]:
    stem = re.sub(r"\W", "_", input_name.removesuffix(":0"))
    for axis, dim in enumerate(dims):
        if dim is None:
            dim = f"{stem}_dim{axis}"
            while dim in taken:
                dim += "_"
            taken.add(dim)
        yield dim


def unify_dims(graph: Graph, specs: dict[str, Spec], shapes: Shapes) -> dict[str, Spec]:
    """`specs`, with one name for dims that some node of `graph` requires to be equal. The caller's names stay."""
    chosen = [dim for shape in shapes.values() for dim in shape if isinstance(dim, str)]
    names = [*chosen, *(dim for _, shape in specs.values() for dim in shape or () if isinstance(dim, str))]
    leader = {name: name for name in names}
    if len(leader) < 2:
        return specs
    asserted = graph.metadata.get("equal_dims", ())
    for pair in (*asserted, *(pair for node in graph.nodes for pair in _equal_dims(node))):
        found = {leader[dim.text] for dim in pair if isinstance(dim, Sym) and dim.text in leader}
        if len(found) == 2 and not found <= set(chosen):
            first = min(found, key=names.index)
            leader = {name: first if current in found else current for name, current in leader.items()}
    return {
        name: (dtype, shape and [leader[dim] if isinstance(dim, str) else dim for dim in shape])
        for name, (dtype, shape) in specs.items()
    }


def _equal_dims(node: Node) -> Iterator[tuple[Dim, Dim]]:
    if node.op not in ("Concat", "MatMul", "Einsum"):
        return
    shapes = [value.maybe_shape for value in node.inputs if value and value.maybe_shape]
    if len(shapes) < max(2, len(node.inputs)):
        return
    if node.op == "Concat":
        axis = node.attrs["axis"] % len(shapes[0])
        for shape in shapes[1:]:
            yield from (pair for i, pair in enumerate(zip(shapes[0], shape, strict=False)) if i != axis)
    elif node.op == "MatMul":
        yield shapes[0][-1], shapes[1][-2:][0]
    elif "." not in node.attrs["equation"]:  # TensorFlow broadcasts only the ellipsis
        sizes: dict[str, Dim] = {}
        for labels, shape in zip(node.attrs["equation"].partition("->")[0].split(","), shapes, strict=False):
            yield from ((sizes.setdefault(label, dim), dim) for label, dim in zip(labels, shape, strict=False))
