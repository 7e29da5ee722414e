"""The ops that stop or divert a gradient."""

from graphferry.ir.registry import declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait

declare(Trait.ADDITIVE, "PreventGradient", "StopGradient")
declare(Trait.IGNORES_ELEMENTS, "StopGradient")
declare(Trait.NO_GRADIENT, "PreventGradient")
# Both hand on their input. As in TensorFlow, the first gives it no gradient, and the second refuses to.
MARKERS = ("StopGradient", "PreventGradient")
infer(*MARKERS)(lambda x: x.type)
kernel(*MARKERS)(lambda x: x)
decomposition(*MARKERS)(lambda b, x: x)

# The first input, differentiated as the second: for a formula whose special cases would lose or spoil the gradient.
decomposition("WithGradientOf")(lambda b, x, model: x)
gradient("WithGradientOf")(lambda b, dy, y, x, model: [0, dy])
