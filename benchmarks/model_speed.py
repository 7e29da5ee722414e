"""The size and speed of the models that are written."""

import functools
from collections.abc import Sequence
from pathlib import Path

import onnx
from converters import Converters
from latency import least_seconds, open_in_runtime, read_feeds
from synthetic import made
from tables import heading, row


def count_nodes(graph: onnx.GraphProto) -> int:
    """Those of subgraphs too. Constants do not count, however they are stored."""
    inner = sum(count_nodes(attr.g) for node in graph.node for attr in node.attribute if attr.HasField("g"))
    return inner + sum(node.op_type != "Constant" for node in graph.node)


def written_models(converters: Converters, models: Sequence[Path]) -> None:
    heading("Written models", "Model", "Nodes", "tf2onnx's", "Latency, ms", "tf2onnx's", "Ratio")
    for model in [*models, *made(converters.work / "models", "keras_lstm")]:
        source, feeds = model / "saved_model", read_feeds(model / "io_0.npz")
        paths = [converters.written(model.name, source)]
        runs = [functools.partial(open_in_runtime(paths[0]).run, None, feeds)]
        cost, theirs = converters.tf2onnx(model.name, source), converters.target("tf2onnx", model.name)
        excuse = cost and "fails"
        if cost is not None and not cost.failure:
            try:
                (run := functools.partial(open_in_runtime(theirs).run, None, feeds))()
            except Exception:  # ONNX Runtime's errors have no common base
                excuse = "does not run"
            else:
                paths.append(theirs)
                runs.append(run)
        nodes, times = [count_nodes(onnx.load(path).graph) for path in paths], least_seconds(runs)
        spelt = [f"{seconds * 1000:.3g}" for seconds in times]
        if len(paths) == 1:
            row(model.name, nodes[0], excuse, spelt[0], None, None)
        else:
            row(model.name, *nodes, *spelt, f"{times[0] / times[1]:.2f}")


def round_trips(converters: Converters, models: Sequence[Path]) -> None:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    heading("CNNs taken to ONNX and back, in TensorFlow", "Model", "Original, ms", "Round trip, ms", "Ratio")
    for model in models:
        there = converters.written(model.name, model / "saved_model")
        if not any(node.op_type == "Conv" for node in onnx.load(there).graph.node):
            continue
        loaded = map(tf.saved_model.load, (model / "saved_model", converters.written(f"{model.name} back", there, "")))
        feeds = {name: tf.constant(x) for name, x in read_feeds(model / "io_0.npz").items()}
        before, after = least_seconds(
            [lambda x=x, feeds=feeds: x.signatures["serving_default"](**feeds) for x in loaded]
        )
        row(model.name, f"{before * 1000:.3g}", f"{after * 1000:.3g}", f"{after / before:.2f}")
