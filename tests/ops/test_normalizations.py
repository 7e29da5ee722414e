from harness.single_op import drawn


def image(draw, channels, spatial=(1, 3)):
    return draw.floats(draw.integer(1, 3), channels, *draw.integers(2, 4, draw.integer(*spatial))) + 1


@drawn("BatchNormalization")
def test_batch_normalization(draw):
    is_training = draw.flag()
    vectors = [draw.floats(3, low=0.1) for _ in range(4)]
    attrs = {"epsilon": draw.maybe(0.1), "momentum": draw.maybe(0.6), "training_mode": is_training}
    draw.check(image(draw, 3, (is_training, 3)), *vectors, outputs=3 if is_training else 1, **attrs)


@drawn("InstanceNormalization", "GroupNormalization")
def test_normalization_per_sample(draw):
    groups = draw.choice(1, 2, 3) if draw.op == "GroupNormalization" else None
    draw.check(image(draw, 6), draw.floats(6), draw.floats(6), epsilon=draw.real(0.01, 0.1), num_groups=groups)


@drawn("LayerNormalization", "RMSNormalization")
def test_normalization_of_trailing_axes(draw):
    x = image(draw, 3, (0, 2))
    axis = draw.integer(-x.ndim, x.ndim - 1)
    is_layer = draw.op == "LayerNormalization"
    weights = [draw.floats(*x.shape[axis:]) for _ in range(1 + (is_layer and draw.flag()))]
    draw.check(x, *weights, axis=axis, epsilon=draw.maybe(0.1), outputs=3 if is_layer else 1)


@drawn("LpNormalization")
def test_lp_normalization(draw):
    x = image(draw, 3)
    x[0] = 0
    draw.check(x, axis=draw.integer(-x.ndim, x.ndim - 1), p=draw.integer(1, 2))


@drawn("MeanVarianceNormalization")
def test_mean_variance_normalization(draw):
    draw.check(image(draw, 3, (2, 2)), axes=draw.choice(None, [1, 2], [-1, 1], [0, 1, 2, 3]))


@drawn("LRN")
def test_local_response_normalization(draw):
    attrs = {name: draw.real(0.3, 2) for name in ("alpha", "beta", "bias")}
    draw.check(image(draw, draw.integer(1, 6), (2, 2)), size=draw.choice(1, 3, 5), **attrs)
