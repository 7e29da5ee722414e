"""Applies local rules to a graph in place, until none fires."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error, ShapeMismatch
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import matches
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown, Value

Replacement = Value | Sequence[Value | None] | None
Rewrite = Callable[[Builder, Node], Replacement]
F = TypeVar("F", bound=Rewrite)
ANY_OP = "*"


class Rules:
    """A named set of rewrites, by the op that each starts from. The first that fires wins."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._rules: list[tuple[Sequence[str | Trait], Rewrite]] = []
        self._parts: Sequence[Rules] = ()
        self._by_op: dict[str, list[Rewrite]] = {}  # filled as ops are met, so that no op's module is loaded for this

    @staticmethod
    def joined(*sets: Rules) -> Rules:
        together = Rules(" + ".join(rules.name for rules in sets))
        together._parts = sets
        return together

    def rule(self, *ops: str | Trait) -> Callable[[F], F]:
        """For the ops of these names, and for those that have one of these traits."""

        def decorate(function: F) -> F:
            self._rules.append((ops, function))
            self._by_op.clear()
            return function

        return decorate

    def __contains__(self, op: str) -> bool:
        return bool(self._named(op))

    def _named(self, op: str) -> list[Rewrite]:
        if op not in self._by_op:
            own = [rule for keys, rule in self._rules if (op in keys if op == ANY_OP else matches(op, keys))]
            self._by_op[op] = own + [function for rules in self._parts for function in rules._for_op(op)]
        return self._by_op[op]

    def _for_op(self, op: str) -> list[Rewrite]:
        return self._named(op) or self._named(ANY_OP)

    def __call__(self, b: Builder, node: Node) -> Replacement:
        for function in self._for_op(node.op):
            try:
                replacement = function(b, node)
            except RankUnknown:  # a rewrite is optional, so it holds back
                continue
            except (IndexError, ShapeMismatch):
                if b.is_conditional and node.outputs[0].maybe_shape is None:
                    continue  # exporters leave ill-shaped nodes in branches that are never taken
                raise
            if replacement is not None:
                return replacement
        return None


def apply(graph: Graph, *sets: Rules) -> None:
    """Rewrite with several sets at once, so that each sees what the others leave."""
    together = Rules.joined(*sets)
    rewrite(graph, together.name, together)


def rewrite(graph: Graph, name: str, rule: Rewrite) -> None:
    """Offer every node, in subgraphs too, to `rule`, which returns values for its outputs or None to keep it.

    The nodes that a rule adds are offered next, and the users of what it replaced are offered again.
    In a list of replacements, None keeps an output as it is.
    """
    graph.cache.clear()
    recount_users(graph)
    try:
        _Rewriter(graph, rule, graph.notes, is_conditional=False).run()
    except Error as error:
        if error.__cause__ is not None:  # a fault of the pass rather than a verdict on the model
            error.cause += f", in the pass '{name}'"
        error.locate(file=graph.source)
        raise


def recount_users(graph: Graph) -> None:
    """Forget the users that no output depends on. Mappers leave many behind."""
    nodes = [*graph.walk(), graph.sink]
    nodes += [subgraph.sink for node in nodes for subgraph in node.subgraphs]
    for node in nodes:
        parameters = (*node.graph.inputs, *node.graph.captures) if node is node.graph.sink else ()
        for value in (*node.inputs, *node.outputs, *parameters):
            if value is not None:
                value.users.clear()
    for node in nodes:
        node.attach()


def is_used(node: Node) -> bool:
    outputs = node.outputs
    return bool(outputs[0].users) if len(outputs) == 1 else any(output.users for output in outputs)


class _Rewriter:
    def __init__(self, graph: Graph, rule: Rewrite, notes: list[str], *, is_conditional: bool) -> None:
        self.graph = graph
        self.rule = rule
        self.builder = Builder(graph)
        self.builder.notes, self.builder.is_conditional = notes, is_conditional
        self.queue = deque(graph.nodes)
        self.queued = set(self.queue)
        self.entered: set[Graph] = set()

    def run(self) -> None:
        with self.builder:
            while self.queue:
                node = self.queue.popleft()
                self.queued.discard(node)
                if is_used(node):
                    self.offer(node)

    def offer(self, node: Node) -> None:
        for subgraph in node.subgraphs:
            if subgraph not in self.entered:
                self.entered.add(subgraph)
                _Rewriter(subgraph, self.rule, self.builder.notes, is_conditional=True).run()
        created = self.builder.created = []
        with self.builder.at(node.origin):
            replacement = self.rule(self.builder, node)
        if replacement is None:
            for tried in reversed(created):  # nothing has changed, so nothing is visited again
                if not is_used(tried):
                    tried.detach()
            return
        values = [replacement] if isinstance(replacement, Value) else replacement
        is_new = set(created).__contains__
        for old, new in zip(node.outputs, values, strict=True):
            if new is not None and new is not old:
                self.replace(old, new, is_new)
        self.discard_unused([node, *created])
        local = [new for new in created if new.graph is self.graph]
        self.queue.extendleft(reversed(local))
        self.queued.update(local)

    def replace(self, old: Value, new: Value, is_new: Callable[[Node | None], bool]) -> None:
        new.origin = new.origin or old.origin
        if is_new(new.producer) and isinstance(new.type, TensorType):
            _inherit_shape(old, new)
        for user in [user for user in old.users if not is_new(user)]:  # a rule may wrap the value that it replaces
            del old.users[user]
            user.inputs = [new if value is old else value for value in user.inputs]
            new.users[user] = None
            self.revisit(user)

    def revisit(self, node: Node) -> None:
        if node not in self.queued and node.graph is self.graph and node is not self.graph.sink:
            self.queued.add(node)
            self.queue.append(node)

    def discard_unused(self, candidates: Iterable[Node]) -> None:
        stack = list(candidates)
        while stack:
            node = stack.pop()
            if is_used(node):
                continue
            inputs = [value for value in node.inputs if value is not None and node in value.users]
            node.detach()
            for value in inputs:
                if value.producer is None:
                    continue
                if (user := value.only_user) is not None:  # rules that want a value to themselves may fire now
                    self.revisit(user)
                elif not value.users:
                    stack.append(value.producer)


def _inherit_shape(old: Value, new: Value) -> None:
    """The types downstream are spelt in the old value's symbols, so those stay."""
    found = new.maybe_shape
    if old.maybe_shape is not None and new.dtype == old.dtype and (found is None or len(found) == old.rank):
        new.type = old.type
        new.refine(found)
        if new.symbolic is None and new.tensor is None:
            new.symbolic = old.symbolic
