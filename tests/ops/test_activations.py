import numpy as np

from harness.single_op import Fixed, drawn

PARAMETERS = {
    "Celu": ["alpha"],
    "Elu": ["alpha"],
    "HardSigmoid": ["alpha", "beta"],
    "HardSwish": [],
    "LeakyRelu": ["alpha"],
    "Mish": [],
    "Relu": [],
    "Selu": ["alpha", "gamma"],
    "Shrink": ["bias", "lambd"],
    "Softplus": [],
    "Softsign": [],
    "Swish": ["alpha"],
    "ThresholdedRelu": ["alpha"],
}


@drawn(*PARAMETERS)
def test_activation(draw):
    x = np.append(draw.floats(20, low=-6, high=6), np.float32([0, 200, -200, 1e-6]))
    draw.check(x.reshape(2, -1), **{name: draw.maybe(draw.real(0.1, 2)) for name in PARAMETERS[draw.op]})


@drawn("Gelu")
def test_gelu(draw):
    draw.check(draw.floats(3, 9, low=-6, high=6), approximate=draw.choice("none", "tanh"))


@drawn("PRelu")
def test_prelu(draw):
    draw.check(draw.floats(2, 3, 4), draw.floats(*draw.choice([], [4], [3, 1], [2, 3, 4])))


@drawn("Softmax", "LogSoftmax", "Hardmax")
def test_softmax(draw):
    shape = draw.integers(1, 4, draw.integer(1, 4))
    x = np.round(draw.floats(*shape) * draw.choice(1, 100))
    draw.check(x, axis=draw.integer(-len(shape), len(shape) - 1))


@drawn("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def test_loss(draw):
    rest = draw.integers(1, 3, draw.integer(0, 2))
    labels = draw.rng.integers(0, 4, (5, *rest))
    ignored = draw.choice(None, 1, -100)
    labels[0], labels[1] = ignored or 0, 2
    weights = [draw.floats(4, low=0.5)] * draw.flag()
    reduction = draw.choice("none", "sum", "mean")
    draw.check(draw.floats(5, 4, *rest), labels, *weights, reduction=reduction, ignore_index=ignored)


@drawn("Dropout")
def test_dropout_that_drops_nothing(draw):
    is_training = bool(draw.flag())
    draw.check(draw.floats(2, 3), Fixed(np.float32(0 if is_training else 0.7)), Fixed(is_training), outputs=2)
