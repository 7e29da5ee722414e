"""What a model's tensors and signatures are called. The importer and LiteRT's session must agree on that."""

from collections.abc import Iterable, Mapping, Sequence

DEFAULT_SIGNATURE = "serving_default"


def distinct_names(names: Sequence[str]) -> list[str]:
    """A file may leave a tensor's name empty, or repeat it. Such a tensor gets its index as well."""
    taken, seen, distinct = set(names), {""}, []
    for index, name in enumerate(names):
        if name in seen:
            name = f"{name or 'tensor'}_{index}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        distinct.append(name)
    return distinct


def default_first(signatures: Iterable[str]) -> list[str]:
    return sorted(signatures, key=lambda key: (key != DEFAULT_SIGNATURE, key))


def in_order(ports: Mapping[str, int], order: Sequence[int]) -> dict[str, int]:
    """A signature's inputs or outputs, in the `order` that their subgraph lists them in."""
    places = {tensor: place for place, tensor in reversed(list(enumerate(order)))}
    return dict(sorted(ports.items(), key=lambda port: places.get(port[1], len(order))))
