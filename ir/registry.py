"""What each op means: the decorators that register its rules, and the table they fill.

A rule takes the op's inputs by position and its attributes by keyword. It is given only the keywords that it
names; `outputs` gives it the number of outputs that the node has.
"""

from __future__ import annotations

import functools
import importlib
import json
import pkgutil
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Node
from graphferry.ir.plugin_loading import load_installed
from graphferry.ir.schemas import Schema, schema_of
from graphferry.ir.traits import IMPLIED, NONE, Trait
from graphferry.ir.value import Value

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Gradient: TypeAlias = Value | Callable[[], Value] | Literal[0] | None
Gradients: TypeAlias = Gradient | Sequence[Gradient]


class Rule:
    """A function that is called with those attributes that it names."""

    __slots__ = ("function", "keywords")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        code = getattr(function, "__wrapped__", function).__code__
        takes_all = code.co_flags & 0x08  # CO_VARKEYWORDS; inspect.signature is too slow for a thousand rules
        names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.keywords = None if takes_all else names

    def select(self, attrs: Mapping[str, Any], **extras: Any) -> dict[str, Any]:
        if self.keywords is None:
            return {**attrs, **extras}
        return {name: attrs.get(name, extras.get(name)) for name in self.keywords if name in attrs or name in extras}


class Table(Generic[T]):
    """Entries by name, filled by the modules of `package`.

    To start sooner, `get` imports only the modules that the package's index lists for a name, where it has one.
    scripts/generate_op_index.py writes those.
    """

    def __init__(self, package: str) -> None:
        self.entries: dict[str, T] = {}
        self.package = package
        self._whole: dict[str, T] = {}  # apart, as another thread may be halfway through registering an entry
        self._is_loaded = False
        self._lock = threading.RLock()
        self._amendments: list[Callable[[], object]] = []

    @property
    def index_path(self) -> Path:
        return Path(importlib.import_module(self.package).__path__[0], "index.json")

    def amend(self, change: Callable[[], object]) -> None:
        """Make a plug-in's change once the built-in entries are there, so that they do not overwrite it."""
        with self._lock:
            self._whole.clear()
            change() if self._is_loaded else self._amendments.append(change)

    def get(self, name: str) -> T | None:
        if self._is_loaded:
            return self.entries.get(name)
        return self._whole.get(name) or self._load(name) or self.loaded().get(name)

    def loaded(self) -> dict[str, T]:
        if not self._is_loaded:
            load_installed()
            with self._lock:
                _import_whole(self.package)
                while self._amendments:
                    self._amendments.pop(0)()
                self._is_loaded = True
        return self.entries

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        return json.loads(self.index_path.read_bytes()) if self.index_path.exists() else {}

    def _load(self, name: str) -> T | None:
        load_installed()
        with self._lock:
            modules = [] if self._amendments else [module for module, names in self._index.items() if name in names]
            for module in modules:
                importlib.import_module(f"{self.package}.{module}")
            # With an index, an entry that it does not list is a target's own op, registered outside the package.
            is_whole = name in self.entries and bool(self._index) and not self._amendments
            return self._whole.setdefault(name, self.entries[name]) if is_whole else None


def _import_whole(name: str) -> None:
    for module in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", []), f"{name}."):
        _import_whole(module.name)


@dataclass
class Op:
    """A primitive has `infer` and `kernel`. A composite has `decompose`, and may have the others for speed."""

    name: str
    infer: Rule | None = None
    kernel: Rule | None = None
    decompose: Rule | None = None
    symbolic: Rule | None = None
    gradient: Rule | None = None
    traits: Trait = NONE
    widens: bool = False
    folds: bool = True

    @functools.cached_property
    def schema(self) -> Schema | None:
        """None for an op of our extension domain."""
        return schema_of(self.name)


OPS: Table[Op] = Table("graphferry.ir.ops")


def vocabulary() -> dict[str, Op]:
    """Every op that a model's graph may hold. Those that a writer defines for its own use are left out."""
    return {
        name: op
        for name, op in OPS.loaded().items()
        if op.infer is None or not op.infer.function.__module__.startswith("graphferry.mappings.to_")
    }


def definition(name: str) -> Op:
    op = OPS.get(name)
    if op is None:
        raise Unsupported(f"the op {name} is not supported")
    return op


def may_be_random(name: str) -> bool:
    """Composites such as Dropout have no kernel to say so, but they have a seed."""
    op = OPS.get(name)
    return op is None or Trait.RANDOM in op.traits or (op.schema is not None and "seed" in op.schema.attributes)


def _register(slot: str, names: tuple[str, ...], **flags: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in names:
            op = OPS.entries.setdefault(name, Op(name))
            setattr(op, slot, Rule(function))
            for flag, state in flags.items():
                setattr(op, flag, state)
        return function

    return decorate


def infer(*names: str) -> Callable[[F], F]:
    """`(*inputs: Value, **attrs) -> Type | Sequence[Type]`. Types past the node's outputs are dropped.

    The rule may use `shape` freely: where a rank is unknown, the outputs get unknown ranks.
    """
    return _register("infer", names)


def kernel(*names: str, widens: bool = False, folds: bool = True) -> Callable[[F], F]:
    """`(*inputs: Array, **attrs) -> Array | tuple[Array, ...]`. Results are cast to the inferred dtypes.

    A kernel never writes to its inputs. A sequence is a list, a map is a dict, an empty optional is None.
    One that names the keyword `types` is given the inferred types of its outputs.
    `widens` hands it floats narrower than 32 bits as float32. `folds=False` keeps the op even on constants.
    """
    return _register("kernel", names, widens=widens, folds=folds)


def decomposition(*names: str) -> Callable[[F], F]:
    """`(b: Builder, *inputs: Value, **attrs) -> Value | Sequence[Value]`, in terms of simpler ops."""
    return _register("decompose", names)


def symbolic(*names: str) -> Callable[[F], F]:
    """`(*inputs: Value, **attrs) -> Array | None`: a small integer or boolean result, as an object array of dims."""
    return _register("symbolic", names)


def gradient(*names: str) -> Callable[[F], F]:
    """`(b: Builder, dy, y, *inputs: Value, **attrs) -> Gradients`, from the output `y` and its gradient `dy`.

    Where the node has several outputs, both are lists, and `dy` holds None for each that no gradient reaches.
    The rule gives an entry for each input: a value of its shape; a function that builds one, which is called only
    if that gradient is needed; 0; or None, which like a missing entry refuses a path through that input.
    An op without a rule inherits the gradient of its decomposition.
    """
    return _register("gradient", names)


def declare(trait: Trait, *names: str) -> None:
    for name in names:
        OPS.entries.setdefault(name, Op(name)).traits |= trait | IMPLIED.get(trait, NONE)


def has_trait(name: str, traits: Trait) -> bool:
    """Whether the op has any of `traits`."""
    op = OPS.get(name)
    return op is not None and bool(op.traits & traits)


def matches(name: str, keys: Sequence[str | Trait]) -> bool:
    """Whether the op has one of these names or traits."""
    return any(has_trait(name, key) if isinstance(key, Trait) else key == name for key in keys)


def producer_with(x: Value, traits: Trait) -> Node | None:
    return x.producer if x.producer is not None and has_trait(x.producer.op, traits) else None
