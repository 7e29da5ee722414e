"""One step of each optimizer of ai.onnx.preview.training."""

from collections.abc import Callable, Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import decomposition
from graphferry.ir.value import Value


def _update_each(tensors: Sequence[Value], kinds: int, update: Callable[..., Sequence[Value]]) -> list[Value]:
    """Inputs and outputs are listed kind by kind: all the weights, then all their gradients, and so on."""
    count, strays = divmod(len(tensors), kinds)
    if strays:
        raise InvalidModel(f"the optimizer needs {kinds} tensors for each weight, but gets {len(tensors)}")
    updated = [update(*tensors[index::count]) for index in range(count)]
    return [value for kind in zip(*updated, strict=True) for value in kind]


@decomposition("Adagrad")
def adagrad(
    b: Builder, rate: Value, turn: Value, *tensors: Value, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Value]:
    decayed = rate / (b.cast(turn, rate.dtype) * decay_factor + 1)

    def update(x: Value, gradient: Value, squares: Value) -> list[Value]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return [x - b.cast(decayed, x.dtype) * gradient / (b.Sqrt(squares) + epsilon), squares]

    return _update_each(tensors, 3, update)


@decomposition("Adam")
def adam(
    b: Builder,
    rate: Value,
    turn: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Value]:
    first_bias, second_bias = (1 - b.Pow(b.constant(decay, FLOAT64), b.cast(turn, FLOAT64)) for decay in (alpha, beta))
    corrected = rate * b.cast(b.Where(turn > 0, b.Sqrt(second_bias) / first_bias, 1), rate.dtype)

    def update(x: Value, gradient: Value, mean: Value, squares: Value) -> list[Value]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        moved = x - b.cast(corrected, x.dtype) * mean / (b.Sqrt(squares) + epsilon)
        return [moved * (1 - norm_coefficient_post), mean, squares]

    return _update_each(tensors, 4, update)


@decomposition("Momentum")
def momentum(
    b: Builder, rate: Value, turn: Value, *tensors: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    if mode not in ("standard", "nesterov"):
        raise InvalidModel(f"Momentum has no mode {mode!r}")

    def update(x: Value, gradient: Value, velocity: Value) -> list[Value]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + b.Where(turn > 0, gradient * beta, gradient)
        direction = gradient + velocity * alpha if mode == "nesterov" else velocity
        return [x - b.cast(rate, x.dtype) * direction, velocity]

    return _update_each(tensors, 3, update)
