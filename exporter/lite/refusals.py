"""Why a node cannot be written as TensorFlow Lite, and what can be done about it."""

from graphferry.ir.dtypes import STRING
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Node, blocker_of
from graphferry.ir.passes.legalize import Blockers
from graphferry.ir.target import Target
from graphferry.ir.types import TensorType
from graphferry.mappings.to_lite.calls import name_of
from graphferry.mappings.to_lite.kernels import MOST_DELEGATED_AXES

STRINGS = "strings can only be compared, looked up and rearranged"
CONTAINERS = "there are no maps, and no optionals whose content only a run can tell"
HIGH_RANK = "the kernel does not take so many axes, and these cannot be merged"
NO_KERNEL = "no builtin op computes it"
REASONS = {  # with examples, for the manual
    STRINGS: "joining, splitting, hashing, parsing and sorting them; regular expressions; a cast to or from a string",
    CONTAINERS: "ZipMap, DictVectorizer, CastMap; an optional that If or Loop gives",
    HIGH_RANK: "a reduction of more than 6 axes, where only a run tells which",
    NO_KERNEL: "ImageDecoder, CTC beam search, Eig, Svd and Eigh of complex matrices, a cast to float8e8m0",
}


def _reason(node: Node) -> str:
    types = [x.type for x in (*node.inputs, *node.outputs) if x is not None]
    tensors = [type for type in types if isinstance(type, TensorType)]
    if len(tensors) < len(types):
        return CONTAINERS
    if any(type.dtype == STRING for type in tensors):
        return STRINGS
    return HIGH_RANK if any(len(type.shape or ()) > MOST_DELEGATED_AXES for type in tensors) else NO_KERNEL


def refusal(blockers: Blockers, target: Target) -> Unsupported:
    if error := next(filter(None, blockers.values()), None):
        return error
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in blockers:
        groups.setdefault((name_of(node), _reason(node)), []).append(node)
    ordered = sorted(groups.items())
    lines = [f"  {op}: {len(nodes)}, such as node {nodes[0]}: {reason}" for (op, reason), nodes in ordered]
    return Unsupported(
        "\n".join([f"{target.name} cannot express these ops:", *lines]),
        remedy="Cut the model before or after them with --inputs and --outputs.",
    ).listing(blocker_of(nodes, f"{target.name} cannot express {op}: {reason}") for (op, reason), nodes in ordered)
