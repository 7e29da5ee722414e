"""The ops of ai.onnx.ml."""

import numpy as np
import onnx
import onnxruntime
import pytest

from graphferry.executor import run
from graphferry.importer.onnx import import_onnx
from graphferry.ir.builder import Builder
from graphferry.ir.errors import ExecutionFailed, InvalidModel
from harness.single_op import drawn, runtime, single_node_model

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
BRANCHES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
WORDS = np.array(["", "a", "b", "é", "long word", "z"], object)


def features(draw, *dtypes, width=3):
    shape = draw.choice([width], [1, width], [7, width], [7, width])
    return (draw.floats(*shape) * 2).astype(draw.choice(*dtypes or ("f4", "f8", "i4", "i8")))


def listed(draw, count, low=-1, high=1):
    return draw.floats(count, low=low, high=high).tolist()


def labels(draw, count, ints):
    return draw.choice({ints: [7, 3, 9, 4][:count]}, {"classlabels_strings": WORDS[1 : count + 1].tolist()})


@drawn("Scaler")
def test_scaler(draw):
    count = draw.choice(1, 3)
    draw.check(features(draw), offset=listed(draw, count), scale=listed(draw, count))


@drawn("Normalizer")
def test_normalizer(draw):
    x = features(draw)
    x[0] = 0
    draw.check(x, norm=draw.choice("MAX", "L1", "L2"))


@drawn("Binarizer")
def test_binarizer(draw):
    draw.check(np.round(features(draw, "f4")), threshold=draw.choice(None, 1.0, -0.5))


@drawn("Imputer")
def test_imputer(draw):
    count, x = draw.choice(1, 3), features(draw, "i8")
    if draw.flag():
        draw.check(x, replaced_value_int64=draw.maybe(1), imputed_value_int64s=draw.integers(5, 9, count))
    else:
        x = np.where(x == 1, np.nan, x).astype("f4")
        draw.check(x, replaced_value_float=draw.choice(None, np.nan), imputed_value_floats=listed(draw, count))


@drawn("ArrayFeatureExtractor")
def test_array_feature_extractor(draw):
    shape = [*draw.integers(1, 3, draw.integer(0, 2)), 4]
    x = draw.choice(draw.floats(*shape), draw.rng.choice(WORDS, shape))
    draw.check(x, draw.rng.integers(0, 4, draw.choice([1], [5], [2, 2])))


@drawn("FeatureVectorizer")
def test_feature_vectorizer(draw):
    rows, dtype = draw.choice([], [3]), draw.choice("f4", "i8")
    inputs = [(draw.floats(*rows, width) * 4).astype(dtype) for width in draw.integers(1, 4, draw.integer(1, 3))]
    draw.check(*inputs, inputdimensions=draw.integers(1, 4, len(inputs)))


@drawn("LabelEncoder")
def test_label_encoder(draw):
    columns = {"string": WORDS, "int64": np.arange(-2, 4), "float": np.float32([0, 1.5, np.nan, -1, np.inf, 2])}
    key, value = draw.choice(*columns), draw.choice(*columns)
    attrs = {f"keys_{key}s": columns[key][:4].tolist(), f"values_{value}s": columns[value][1:5].tolist()}
    attrs[f"default_{value}"] = draw.maybe(columns[value].tolist()[5])
    draw.check(draw.rng.choice(columns[key], draw.choice([9], [2, 5], [0])), **attrs)


def test_the_last_of_repeated_keys_wins():
    with Builder() as b:
        assert b.LabelEncoder([1, 2], keys_int64s=[1, 2, 1], values_int64s=[5, 6, 7]).ints() == [7, 6]


@drawn("CategoryMapper")
def test_category_mapper(draw):
    x = draw.choice(draw.rng.choice(WORDS, (2, 4)), draw.rng.integers(0, 5, 6))
    defaults = {"default_int64": 8, "default_string": "none"}
    draw.check(x, cats_strings=WORDS[:3].tolist(), cats_int64s=[4, 1, 2], **defaults)


@drawn("OneHotEncoder")
def test_one_hot_encoder(draw):
    if draw.flag():
        draw.check(draw.rng.choice(WORDS, (2, 3)), cats_strings=WORDS[2:5].tolist())
    else:
        draw.check(features(draw, "f4", "f8", "i8"), cats_int64s=[1, -2, 0])


def test_one_hot_encoder_fails_on_an_unknown_category_if_told_to():
    with Builder() as b:
        b.output("y", b.OneHotEncoder(b.input("x", "int64", [1]), cats_int64s=[4, 2], zeros=0))
    assert run(b.graph, {"x": [2]})["y"].tolist() == [[0, 1]]
    with pytest.raises(ExecutionFailed):
        run(b.graph, {"x": [3]})


@drawn("LinearRegressor")
def test_linear_regressor(draw):
    count, post_transform = draw.integer(1, 3), draw.choice(*TRANSFORMS, "PROBIT")
    attrs = {"coefficients": listed(draw, 3 * count, -0.03, 0.03), "intercepts": listed(draw, count, 0.4, 0.6)}
    draw.check(features(draw, "f4"), targets=count, post_transform=post_transform, tolerance=1e-3, **attrs)


@drawn("LinearClassifier")
def test_linear_classifier(draw):
    count = draw.integer(1, 4)
    attrs = {"coefficients": listed(draw, 3 * count), "intercepts": listed(draw, count)}
    attrs |= labels(draw, max(count, 2), "classlabels_ints")
    draw.check(features(draw), outputs=2, post_transform=draw.choice(*TRANSFORMS), **attrs)


def support_vectors(draw, count):
    kernel_type = draw.choice("LINEAR", "POLY", "RBF", "SIGMOID")
    return {"kernel_type": kernel_type, "kernel_params": [0.2, 0.5, 3.0], "support_vectors": listed(draw, 3 * count)}


@drawn("SVMRegressor")
def test_svm_regressor(draw):
    count = draw.choice(0, 2, 5)
    attrs = {"coefficients": listed(draw, count or 3), "rho": listed(draw, 1), "one_class": draw.flag()}
    attrs |= support_vectors(draw, count or 1)
    draw.check(features(draw, "f4"), n_supports=count, post_transform=draw.choice(*TRANSFORMS), **attrs)


@drawn("SVMClassifier")
def test_svm_classifier(draw):
    classes = draw.integer(2, 4)
    counts, pairs = draw.integers(1, 3, classes), classes * (classes - 1) // 2
    attrs = support_vectors(draw, sum(counts)) | labels(draw, classes, "classlabels_ints")
    attrs |= {"rho": listed(draw, pairs), "post_transform": draw.choice(*TRANSFORMS)}
    if draw.integer(0, 3):
        attrs |= {"vectors_per_class": counts, "coefficients": listed(draw, sum(counts) * (classes - 1))}
        attrs |= draw.choice({}, {"prob_a": listed(draw, pairs), "prob_b": listed(draw, pairs)})
    else:
        attrs["coefficients"] = listed(draw, 3 * classes, draw.choice(-1, 0))
    draw.check(features(draw), outputs=2, **attrs)


def tree_features(draw, *dtypes):
    x = draw.rng.integers(-2, 3, (12, 3)).astype(draw.choice(*dtypes))
    return np.where(draw.rng.random(x.shape) < 0.15, np.nan, x).astype(x.dtype) if x.dtype.kind == "f" else x


def labelled_trees(draw, prefix, targets_of_leaf, lowest=-1):
    """Attributes of the older encoding. Splits are whole numbers, so that features meet them."""
    modes, nodes, weights = draw.choice(BRANCHES, [draw.choice(*BRANCHES)]), [], []
    for tree in range(draw.integer(1, 4)):
        pending, count = [0], 1
        while pending:
            node = pending.pop(0)
            if count > 8 or not draw.integer(0, 3):
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                weights += [(tree, node, target, draw.real(lowest, 1)) for target in targets_of_leaf(tree)]
                continue
            test = (draw.choice(*modes), draw.integer(0, 2), float(draw.integer(-1, 1)), draw.flag())
            nodes.append((tree, node, *test, count, count + 1))
            pending, count = [*pending, count, count + 1], count + 2
    names = ["treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true"]
    names = [f"nodes_{name}" for name in (*names, "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, (*zip(*nodes, strict=True), *zip(*weights, strict=True))), strict=True))


def ensemble(draw, prefix, count):
    """Leaves as random forests have them, as boosting does, or at random."""
    is_dense = draw.flag()
    sparse = draw.choice(lambda tree: [tree % count], lambda _: [draw.integer(0, count - 1)])
    attrs = labelled_trees(draw, prefix, (lambda _: range(count)) if is_dense else sparse)
    # ONNX Runtime's regressor forgets the base value of a target that no leaf scores.
    base = listed(draw, count) if is_dense or prefix == "class" else None
    return attrs | {"base_values": draw.maybe(base), "post_transform": draw.choice(*TRANSFORMS)}


@drawn("TreeEnsembleRegressor")
def test_tree_regressor(draw):
    count = draw.integer(1, 3)
    attrs = ensemble(draw, "target", count)
    attrs |= {"aggregate_function": draw.choice("SUM", "AVERAGE", "MIN", "MAX"), "n_targets": count}
    draw.check(tree_features(draw, "f4", "f8"), **attrs)


@drawn("TreeEnsembleClassifier")
def test_tree_classifier(draw):
    count = draw.integer(3, 4)
    attrs = ensemble(draw, "class", count) | labels(draw, count, "classlabels_int64s")
    draw.check(tree_features(draw, "f4", "f8", "i8"), outputs=2, **attrs)


@drawn("TreeEnsembleClassifier")
def test_binary_tree_classifier(draw):
    targets = draw.choice([0], [0], [1], [0, 1])
    attrs = labelled_trees(draw, "class", lambda _: targets, draw.choice(-1, 0)) | labels(draw, 2, "classlabels_int64s")
    attrs |= {"base_values": listed(draw, draw.integer(0, 2)) or None, "post_transform": draw.choice(*TRANSFORMS)}
    draw.check(tree_features(draw, "f4", "f8"), outputs=2, **attrs)


@drawn("TreeEnsemble")
def test_tree_ensemble(draw):
    x, count, trees = tree_features(draw, "f4", "f8"), draw.integer(1, 3), draw.integer(1, 3)
    modes = np.uint8(draw.integers(0, 6, 3 * trees))
    members = [member for _ in range(np.sum(modes == 6)) for member in (*draw.integers(-2, 2, 2), np.nan)]
    attrs = {
        "tree_roots": list(range(0, 3 * trees, 3)),
        "nodes_modes": modes,
        "nodes_featureids": draw.integers(0, 2, 3 * trees),
        "nodes_splits": np.array(draw.integers(-1, 1, 3 * trees), x.dtype),
        "nodes_missing_value_tracks_true": draw.maybe(draw.integers(0, 1, 3 * trees)),
        "nodes_truenodeids": [at for t in range(trees) for at in (3 * t + 1, 4 * t, 4 * t + 2)],
        "nodes_falsenodeids": [at for t in range(trees) for at in (3 * t + 2, 4 * t + 1, 4 * t + 3)],
        "nodes_trueleafs": [0, 1, 1] * trees,
        "nodes_falseleafs": [0, 1, 1] * trees,
        "membership_values": np.array(members, x.dtype) if members else None,
        "leaf_targetids": draw.integers(0, count - 1, 4 * trees),
        "leaf_weights": draw.floats(4 * trees).astype(x.dtype),
    }
    attrs = {name: attr for name, attr in attrs.items() if attr is not None}
    attrs |= {"n_targets": count, "aggregate_function": draw.integer(0, 3)}
    (scores,) = runtime(draw.op, x, **attrs)
    # ONNX Runtime swaps the codes of SOFTMAX and LOGISTIC, so its own ops apply them here.
    code, op = draw.choice((0, "Identity"), (1, "Softmax"), (2, "Sigmoid"))
    draw.check(x, post_transform=code, expected=runtime(op, scores), **attrs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0]}, "cycle"),
        ({"nodes_truenodeids": [5, 0]}, "refers to node"),
        ({"nodes_featureids": [3, 0]}, "feature 3"),
        ({"target_ids": [1]}, "target 1"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH", "LEAF"]}, "mode 'BRANCH'"),
    ],
)
def test_ill_formed_tree_is_refused(change, message):
    nodes = {"treeids": [0, 0], "nodeids": [0, 1], "modes": ["BRANCH_LT", "LEAF"], "featureids": [0, 0]}
    nodes |= {"values": [0.0, 0.0], "truenodeids": [1, 0], "falsenodeids": [1, 0]}
    attrs = {f"nodes_{name}": column for name, column in nodes.items()}
    attrs |= {"target_treeids": [0], "target_nodeids": [1], "target_ids": [0], "target_weights": [1.0]}
    with Builder() as b, pytest.raises(InvalidModel, match=message):
        b.TreeEnsembleRegressor(b.input("x", "float32", [1, 3]), n_targets=1, **attrs | change)


def map_of(key, item):
    return onnx.helper.make_map_type_proto(key, onnx.helper.make_tensor_type_proto(item, []))


INT, REAL, TEXT = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT, onnx.TensorProto.STRING
ROWS = onnx.helper.make_tensor_type_proto(REAL, None)


@pytest.mark.parametrize(
    ("op", "type", "feed", "attrs"),
    [
        ("ZipMap", ROWS, np.float32([[0.1, 2], [3, 4]]), {"classlabels_strings": ["a", "b"]}),
        ("ZipMap", ROWS, np.float32([1, 2]), {"classlabels_int64s": [7, 5]}),
        ("DictVectorizer", map_of(TEXT, REAL), {"b": 0.1, "x": 1.0}, {"string_vocabulary": ["a", "b"]}),
        ("DictVectorizer", map_of(INT, REAL), {2: 5.0}, {"int64_vocabulary": [2, 3]}),
        *(
            ("CastMap", map_of(INT, REAL), {3: -2.5, 1: 0.1}, {"cast_to": target, "map_form": form, "max_map": 4})
            for target in ("TO_FLOAT", "TO_INT64", "TO_STRING")
            for form in ("DENSE", "SPARSE")
        ),
    ],
)
def test_maps(op, type, feed, attrs):
    model = single_node_model(op, {"x": type}, ["x"], 1, attrs)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": feed})
    np.testing.assert_array_equal(run(import_onnx(model), {"x": feed})["y0"], expected, strict=True)
