"""Variables and tables. They reach mappers in place of values, and hold whatever was last written to them."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value


class Resource:
    PARTS: tuple[str, ...]  # what each of `content` adds to the resource's name
    MISSING: tuple[str, str]  # the error, and its remedy, for a use before any write

    def __init__(self, name: str) -> None:
        self.name = name
        self.handle = ""  # the node that makes it, if it lasts between calls
        self.content: tuple[Value, ...] | None = None

    def read(self) -> tuple[Value, ...]:
        if self.content is None:
            raise InvalidModel(self.MISSING[0].format(repr(self.name)), remedy=self.MISSING[1])
        return self.content

    def types(self) -> list[TensorType]:
        """Types that hold for `content` after any write."""
        raise NotImplementedError


class Variable(Resource):
    PARTS = ("",)
    MISSING = (
        "the variable {} has no value in this model",
        "Freeze the graph, or give the SavedModel or the checkpoint's .meta file.",
    )

    def __init__(self, name: str, dtype: DType, shape: tuple[int | None, ...] | None, *, is_ref: bool) -> None:
        super().__init__(name)
        self.dtype = dtype
        self.shape = shape
        self.is_ref = is_ref  # a TF1 variable, which any op may take as a tensor

    @property
    def value(self) -> Value:
        return self.read()[0]

    @value.setter
    def value(self, value: Value) -> None:
        if value.dtype != self.dtype:
            raise InvalidModel(f"the variable {self.name!r} is {self.dtype}, but is given {value.dtype}")
        self.content = (value,)

    def types(self) -> list[TensorType]:
        return [tensor_type(self.dtype, self.shape)]


class LookupTable(Resource):
    """Its content is a vector of distinct keys, and their values along the first axis."""

    PARTS = ("/keys", "/values")
    MISSING = ("the table {} is never initialised", "Keep its initialiser in the graph, or give the SavedModel.")

    def __init__(self, name: str, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...]) -> None:
        super().__init__(name)
        self.key_dtype = key_dtype
        self.value_dtype = value_dtype
        self.value_shape = value_shape
        self.reserved_keys: tuple[Value, ...] = ()  # mark the free buckets of a dense table

    def types(self) -> list[TensorType]:
        keys = tensor_type(self.key_dtype, [f"{self.name}_size"])
        return [keys, tensor_type(self.value_dtype, [f"{self.name}_size", *self.value_shape])]


def node_name(b: Builder) -> str:
    return b.origin.name if b.origin else ""
