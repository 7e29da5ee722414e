"""Several models as the signatures of one. A weight that they share is stored once."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from graphferry.formats.lite.records import LiteModel
from graphferry.ir.dtypes import STRING
from graphferry.ir.tensors import Tensor, row_major_bytes

_NUMBERED = ("subgraph_index", "table_id")  # a table has the number of the subgraph that fills it


def merged(models: Mapping[str, LiteModel]) -> LiteModel:
    """Each of `models` has one signature, which gets its key. They are used up."""
    whole = replace(next(iter(models.values())), subgraphs=[], signatures=[])
    contents: dict[object, Tensor] = {}
    for key, model in models.items():
        first, (signature,) = len(whole.subgraphs), model.signatures
        whole.signatures.append(replace(signature, key=key, subgraph=first + signature.subgraph))
        whole.subgraphs += model.subgraphs
        model.subgraphs[signature.subgraph].name = key
        for subgraph in model.subgraphs:
            for options in (operator.options.fields for operator in subgraph.operators if operator.options):
                options.update({name: first + index for name, index in options.items() if name.endswith(_NUMBERED)})
            for tensor in subgraph.tensors:
                if tensor.content is not None and tensor.content.dtype != STRING:
                    digest = hashlib.sha256(row_major_bytes(tensor.content.numpy()).data).digest()
                    tensor.content = contents.setdefault((tensor.type, digest), tensor.content)
    return whole
