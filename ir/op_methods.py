"""`b.Conv(x, w)` and its like. `op_methods.pyi` types each of them; scripts/generate_op_stub.py writes that."""

from collections.abc import Callable

from graphferry.ir.emitter import Emitter
from graphferry.ir.value import Value


class OpMethods(Emitter):
    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.emit(op, inputs, attrs)[0]
