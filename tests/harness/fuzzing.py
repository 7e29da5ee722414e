"""Mutated models must import, or be refused with a graphferry.Error.

GRAPHFERRY_FUZZ_RUNS sets the number of mutants for each target, and GRAPHFERRY_SEED the first seed.
"""

import contextlib
import os
import random

import graphferry

FIRST_SEED = int(os.environ.get("GRAPHFERRY_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("GRAPHFERRY_FUZZ_RUNS", "40")))
NUMBERS = [0, 1, 2, 3, 7, 9, 20, 21, 101, -1, -2, 2**31 - 1, 10**12, 2**63 - 1]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        span = rng.choice([1, 1, 2, 8, 200])
        data[at : at + span] = rng.choice(
            [rng.randbytes(span), rng.randbytes(span), b"\xff" * span, bytes(span), data[other : other + span], b""]
        )
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def places(message):
    """Every field that is set, at any depth, with the message that holds it."""
    for field, value in message.ListFields():
        if field.name in ("object_graph_def", "meta_info_def"):
            continue
        yield message, field
        if field.message_type is None:
            continue
        if field.message_type.GetOptions().map_entry:
            children = [value[key] for key in sorted(value) if not str(key).startswith("_output")]
        else:
            children = value if field.is_repeated else [value]
        for child in children:
            yield from places(child) if hasattr(child, "ListFields") else ()


def mutate_fields(rng, message, vocabulary):
    """Mutants that still parse, and so reach the importer. `vocabulary` holds words that may replace a string."""
    found = list(places(message))
    words = [getattr(holder, field.name) for holder, field in found if field.name == "name"] or [""]

    def other(old):
        if isinstance(old, str):
            return rng.choice([rng.choice(words), rng.choice(words), rng.choice(vocabulary), f"^{old}", f"{old}:1", ""])
        return mutate_bytes(rng, old) if isinstance(old, bytes) else type(old)(rng.choice(NUMBERS))

    for holder, field in rng.sample(found, rng.choice([1, 1, 2, 4])):
        value = getattr(holder, field.name)
        with contextlib.suppress(ValueError, IndexError):  # out of the field's range, or emptied already
            if field.is_repeated:
                key = rng.choice(sorted(value) if hasattr(value, "keys") else range(len(value)))
                if field.message_type is None and rng.random() < 0.7:
                    value[key] = other(value[key])
                elif hasattr(value, "append") and rng.random() < 0.4:
                    value.append(value[key])
                else:
                    del value[key]
            elif field.message_type is None:
                setattr(holder, field.name, other(value))
            else:
                holder.ClearField(field.name)
    return message.SerializeToString()


def read_constants(graph):
    for node in graph.walk():
        for value in node.inputs:
            if value and value.is_literal and value.tensor.size < 10_000:
                assert value.constant().shape == value.shape


def fuzz(attempt, seeds=SEEDS):
    """`attempt(rng)` makes one mutant and reads it."""
    outcomes = set()
    for seed in seeds:
        try:
            attempt(random.Random(seed))
            outcomes.add("imported")
        except graphferry.Error as error:
            outcomes.add(str(error))
        except Exception as error:
            error.add_note(f"GRAPHFERRY_SEED={seed}")
            raise
    assert len(outcomes) > 1
