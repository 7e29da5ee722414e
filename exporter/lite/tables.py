"""A hash table of strings. It is a resource, which a subgraph of its own fills before the first look-up."""

import numpy as np

from graphferry.formats.lite.records import LiteModel, LiteOperator, LiteSubgraph, LiteTensor
from graphferry.formats.lite.schema import FlatTable
from graphferry.ir.dtypes import INT64
from graphferry.ir.tensors import Tensor


def _added(subgraph: LiteSubgraph, name: str, type: str, content: Tensor | None = None) -> int:
    shape = (1,) if content is None else content.shape
    subgraph.tensors.append(LiteTensor(f"{name}_{len(subgraph.tensors)}", type, shape, content=content))
    return len(subgraph.tensors) - 1


def _opened(subgraph: LiteSubgraph, table_id: int) -> int:
    handle = _added(subgraph, "table", "RESOURCE")
    options = FlatTable("HashtableOptions", {"table_id": table_id, "key_dtype": "STRING", "value_dtype": "INT64"})
    subgraph.operators.append(LiteOperator("HASHTABLE", [], [handle], options))
    return handle


def look_up(model: LiteModel, subgraph: LiteSubgraph, words: int, keys: Tensor, result: int) -> None:
    """The tensor `result` gets the position of each of `words` among `keys`, or their count."""
    index, filling = len(model.subgraphs), LiteSubgraph(f"fill_table_{len(model.subgraphs)}")
    model.subgraphs.append(filling)
    positions = Tensor.of(np.arange(keys.size, dtype=INT64))
    columns = [_added(filling, "keys", "STRING", keys), _added(filling, "positions", "INT64", positions)]
    filling.operators.append(LiteOperator("HASHTABLE_IMPORT", [_opened(filling, index), *columns], []))
    subgraph.operators.append(
        LiteOperator("CALL_ONCE", [], [], FlatTable("CallOnceOptions", {"init_subgraph_index": index}))
    )
    default = _added(subgraph, "default", "INT64", Tensor.of(np.array([keys.size], INT64)))
    subgraph.operators.append(LiteOperator("HASHTABLE_FIND", [_opened(subgraph, index), words, default], [result]))
