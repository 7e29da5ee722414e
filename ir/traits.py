"""What an op is like. Each op's module declares its traits, and passes ask for them with `registry.has_trait`."""

from enum import Flag, auto


class Trait(Flag):
    ELEMENTWISE = auto()  # each output element depends only on the input elements at its position, after broadcasting
    RESHAPES = auto()  # gives its first input's elements in the same order, in another shape
    REARRANGES = auto()  # each output element is an element of its first input
    MOVES_DATA = auto()  # each output element is an element of some input, or zero
    REDUCES = auto()  # combines elements along the axes in its second input
    LAYER = auto()  # sums products of its first input and the weights in its second
    RECURRENT = auto()  # a layer over time, whose weights are its second and third inputs
    HOMOGENEOUS = auto()  # a positive factor on a channel of its first input is one on that channel of its result
    GENTLE = auto()  # it makes neither values nor their errors much larger, so a narrow float serves
    ADDITIVE = auto()  # treats the real and the imaginary parts of its inputs apart, and alike
    MODULAR = auto()  # on integers it computes modulo 2**bits, so their sign does not matter
    ORDERS = auto()  # only compares elements, so any dtype that keeps their order serves
    BOUND_TO_DTYPE = auto()  # the dtype is part of what it means, so no other can stand in
    EXACT = auto()  # it does not round, though it neither moves nor orders elements
    ABSOLUTE_ERROR = auto()  # kernels are accurate to a few roundings of 1, and not of the result, where that is small
    SATURATES = auto()  # it keeps the order of its input, but far from 0 shows nothing else of it
    RANDOM = auto()  # two nodes that are alike still give different results
    PIECEWISE_CONSTANT = auto()  # its gradient is zero
    IGNORES_ELEMENTS = auto()  # its inputs' elements play no part in the gradient of what follows
    NO_GRADIENT = auto()  # whatever its decomposition would give: a zero would hide that it follows its input


IMPLIED = {
    Trait.RESHAPES: Trait.REARRANGES | Trait.MOVES_DATA,
    Trait.REARRANGES: Trait.MOVES_DATA,
    Trait.IGNORES_ELEMENTS: Trait.PIECEWISE_CONSTANT,
}
NONE = Trait(0)
