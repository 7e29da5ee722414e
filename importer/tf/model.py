"""Open a GraphDef, a SavedModel or a TF1 checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path

from graphferry.formats.files import OpenFile
from graphferry.formats.format import Source
from graphferry.formats.tf import schemas
from graphferry.formats.tf.checkpoint_state import checkpoint_of, refuse_v1_checkpoint
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.schemas import Message
from graphferry.ir.errors import BadArgument, InvalidModel, suggest


@dataclass(frozen=True, slots=True)
class Model:
    graph: GraphDef
    meta: Message  # the MetaGraphDef; an empty one for a GraphDef
    folder: Path | None  # that asset files must lie in
    checkpoint: Path | None  # its prefix
    has_tags: bool = False  # as only a SavedModel does
    notes: dict[str, str] = field(default_factory=dict)  # on the signatures that were added for its functions


def open_model(source: Source, tag: str | None = None) -> Model:
    """`tag` chooses among a SavedModel's graphs; several tags of one graph are joined by commas."""
    message = source.format.name
    if tag is not None and message != "SavedModel":
        raise BadArgument(f"only a SavedModel has tags, and this is a {message}")
    no_meta = schemas.message_class("MetaGraphDef")()
    if source.path is None:
        return Model(GraphDef(schemas.parse(message, source.live.SerializeToString()), None), no_meta, None, None)
    file, folder = OpenFile(source.path), source.path.parent
    proto = schemas.parse_file(message, file, text=source.is_text)
    if message == "GraphDef":
        return Model(GraphDef(proto, file), no_meta, folder, None)
    if has_tags := message == "SavedModel":
        meta, checkpoint = _tagged(proto, tag), folder / "variables" / "variables"
    else:
        meta, checkpoint = proto, checkpoint_of(source.path)
    if not Path(f"{checkpoint}.index").exists():
        refuse_v1_checkpoint(checkpoint)
    notes = _with_signatures(meta, file)
    graph = GraphDef(meta.graph_def, file, meta.meta_info_def.stripped_op_list.op)
    return Model(graph, meta, folder, checkpoint, has_tags, notes)


def meta_graphs(source: Source) -> dict[str, Message]:
    """The graphs of a SavedModel or checkpoint on disk, by their tags."""
    message = source.format.name
    if source.path is None or message == "GraphDef":
        return {}
    proto = schemas.parse_file(message, file := OpenFile(source.path), text=source.is_text)
    metas = _by_tag(proto) if message == "SavedModel" else {"": proto}
    for meta in metas.values():
        _with_signatures(meta, file)
    return metas


def _with_signatures(meta: Message, file: OpenFile) -> dict[str, str]:
    """Give a SavedModel that has none a signature for each function. Returns notes, by signature."""
    if not meta.object_graph_def.nodes or any(not name.startswith("__saved_model_") for name in meta.signature_def):
        return {}
    from graphferry.importer.tf.saved_functions import add_signatures

    return add_signatures(meta, file)


def _by_tag(saved_model: Message) -> dict[str, Message]:
    """Of two graphs with the same tags, TensorFlow loads the first."""
    metas: dict[str, Message] = {}
    for meta in saved_model.meta_graphs:
        metas.setdefault(",".join(sorted(set(map(str, meta.meta_info_def.tags)))), meta)
    return metas


def _tagged(saved_model: Message, tag: str | None) -> Message:
    metas = _by_tag(saved_model)
    if not metas:
        raise InvalidModel("the SavedModel holds no graph")
    if tag is None and len(metas) == 1:
        return next(iter(metas.values()))
    wanted = "serve" if tag is None else ",".join(sorted({word.strip() for word in tag.split(",")}))
    if wanted not in metas:
        raise BadArgument(f"the SavedModel has no graph with the tag {wanted!r}", remedy=suggest(wanted, metas))
    return metas[wanted]
