"""Open a GraphDef, a SavedModel or a TF1 checkpoint."""

from dataclasses import dataclass
from pathlib import Path

from graphferry.formats.files import OpenFile
from graphferry.formats.tf import schemas
from graphferry.formats.tf.checkpoint_state import checkpoint_of
from graphferry.formats.tf.graph_def import GraphDef
from graphferry.formats.tf.schemas import Message
from graphferry.importer.detection import Format, Source
from graphferry.ir.errors import BadArgument, InvalidModel, suggest


@dataclass(frozen=True, slots=True)
class Model:
    format: Format
    graph: GraphDef
    meta: Message  # the MetaGraphDef; an empty one for a GraphDef
    folder: Path | None  # that asset files must lie in
    checkpoint: Path | None  # its prefix


def open_model(source: Source, tag: str | None = None) -> Model:
    """`tag` chooses among a SavedModel's graphs; several tags of one graph are joined by commas."""
    if tag is not None and source.format != "SavedModel":
        raise BadArgument(f"only a SavedModel has tags, and this is a {source.format}")
    no_meta = schemas.message_class("MetaGraphDef")()
    if source.path is None:
        graph = GraphDef(schemas.parse("GraphDef", source.live.SerializeToString()), None)
        return Model(source.format, graph, no_meta, None, None)
    file, folder = OpenFile(source.path), source.path.parent
    proto = schemas.parse_file(source.format, file, text=source.is_text)
    if source.format == "GraphDef":
        return Model(source.format, GraphDef(proto, file), no_meta, folder, None)
    if source.format == "SavedModel":
        meta, checkpoint = _tagged(proto, tag), folder / "variables" / "variables"
    else:
        meta, checkpoint = proto, checkpoint_of(source.path)
    graph = GraphDef(meta.graph_def, file, meta.meta_info_def.stripped_op_list.op)
    return Model(source.format, graph, meta, folder, checkpoint)


def meta_graphs(source: Source) -> dict[str, Message]:
    """The graphs of a SavedModel or checkpoint on disk, by their tags."""
    if source.path is None or source.format not in ("SavedModel", "MetaGraphDef"):
        return {}
    proto = schemas.parse_file(source.format, OpenFile(source.path), text=source.is_text)
    return _by_tag(proto) if source.format == "SavedModel" else {"": proto}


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
