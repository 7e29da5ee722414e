"""The ops that stop or divert a gradient."""

from graphferry.ir.registry import decomposition, gradient, infer, kernel, piecewise_constant, without_gradient

# Both hand on their input. As in TensorFlow, the first gives it no gradient, and the second refuses to.
MARKERS = ("StopGradient", "PreventGradient")
infer(*MARKERS)(lambda x: x.type)
kernel(*MARKERS)(lambda x: x)
decomposition(*MARKERS)(lambda b, x: x)

# The first input, differentiated as the second: for a formula whose special cases would lose or spoil the gradient.
decomposition("WithGradientOf")(lambda b, x, model: x)
gradient("WithGradientOf")(lambda b, dy, y, x, model: [0, dy])

# The elements of their inputs play no part in the gradient of what follows.
INDIFFERENT = (
    *("StopGradient", "Shape", "Size", "SequenceLength", "SequenceEmpty", "OptionalHasElement", "ConstantOfShape"),
    *("RandomNormalLike", "RandomUniformLike"),
)
piecewise_constant(*INDIFFERENT, "Ceil", "Floor", "Round", "Sign", "Hardmax")
piecewise_constant("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN")
piecewise_constant("And", "Not", "Or", "Xor", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero")

# These recode numbers as integers or text, so a zero would hide that the result follows the input.
without_gradient("BitCast", "QuantizeLinear", "DynamicQuantizeLinear", "Printf", "Summarize")
without_gradient("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor")
without_gradient("PreventGradient", "CtcBeamSearch", "Eig", "CastMap", "DictVectorizer", "ZipMap")
without_gradient("DecodeBase64", "DecodeWav", "EncodeBase64", "ExampleFeature", "ImageDecoder")
without_gradient("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer")
