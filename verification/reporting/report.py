"""What a conversion or a verification found."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from graphferry.ir.errors import Error, printable
from graphferry.verification.accuracy.figures import Accuracy
from graphferry.verification.reporting.names import ShortNames, without_calls

Verdict = Literal["verified", "approximate", "differs", "consistent", "inconclusive", "unchecked"]
DivergenceKind = Literal["jump", "rounding", "tie", "quantisation"]

_EXPLANATIONS = {
    "jump": "a jump: its inputs agree, and its result does not",
    "rounding": "accumulated rounding: every op is right on its own inputs, and the errors pass the tolerance here",
    "tie": "a tie: values that are equal but for rounding fall the other way, and every op is right on its own inputs",
    "quantisation": "quantisation: some values round one step the other way, and every op is right on its own inputs",
}
_PROVISOS = {"tie": ", up to ties", "quantisation": ", up to steps of quantisation"}
_MOST_MERGED_SHOWN = 6


@dataclass(frozen=True)
class OutputCheck:
    name: str
    type: str
    max_error: float | None  # the largest absolute error in any sample; None if the values were not compared
    fault: str | None = None  # how it differs, if it does


@dataclass(frozen=True)
class TensorError:
    """A tensor of the source on the way to an output that differs."""

    tensor: str
    node: str
    op: str
    inputs: list[str]  # the nearest such tensors that it is computed from
    relative_error: float | None  # None if the target has no tensor to compare with
    tolerance_used: float | None = None  # the largest of each element's error over its tolerance


@dataclass(frozen=True)
class Share:
    exercised: int
    total: int

    def __str__(self) -> str:
        return f"{self.exercised:,} of {self.total:,}"


@dataclass(frozen=True)
class Coverage:
    """How much of the source a check reached."""

    nodes: Share
    branches: Share
    weights: Share  # elements that were used, or else found equal to the target's
    inner_tensors: int = 0  # that were paired with the target's, and compared
    gaps: list[str] = field(default_factory=list)  # what an output depends on, and nothing reached

    def __str__(self) -> str:
        shares = {"nodes": self.nodes, "branches": self.branches, "weights": self.weights}
        listed = ", ".join(f"{share} {name}" for name, share in shares.items() if share.total) or "no nodes"
        return f"coverage: {listed}; {self.inner_tensors:,} inner tensor{'s' * (self.inner_tensors != 1)} compared"


@dataclass(frozen=True)
class Divergence:
    """The first node of the source whose result the target does not reproduce."""

    kind: DivergenceKind
    node: str
    op: str
    attributes: dict[str, str]
    tensor: str  # where the difference shows: its result, or that of the last of `merged`
    target_tensor: str | None
    max_error: float | None
    relative_error: float | None  # to the tensor's largest magnitude
    detail: str | None
    merged: list[str]  # the nodes that the target has fused with it: the fault may lie in one of them
    trace: list[TensorError] = field(repr=False)

    @property
    def is_harmless(self) -> bool:
        return self.kind in _PROVISOS

    def short_names(self) -> ShortNames:
        return ShortNames(x.node for x in self.trace)

    def __str__(self) -> str:
        short = self.short_names()
        lines = [f"first divergence: node '{short.of(self.node)}' ({self.op})", f"  {_EXPLANATIONS[self.kind]}"]
        if self.attributes:
            lines.append(f"  attributes: {', '.join(f'{name}={text}' for name, text in self.attributes.items())}")
        if self.max_error is not None and self.relative_error is not None:
            size = f"max error {self.max_error:.2g} ({self.relative_error:.2g} of its scale), " * (
                self.max_error < math.inf
            )
            lines.append(f"  {size}in the target's tensor '{without_calls(str(self.target_tensor))}'")
        lines += [f"  {self.detail}"] if self.detail else []
        if self.merged:
            more = len(self.merged) - _MOST_MERGED_SHOWN
            listed = ", ".join(map(short.within, self.merged[-_MOST_MERGED_SHOWN:]))
            listed += f" and {more} more" * (more > 0)
            lines.append(f"  the target computes it in one go with {listed}")
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Report:
    """The verdict, and the evidence for it. `print` it to read it."""

    source: str
    target: str
    verdict: Verdict
    source_runtime: str | None = None
    target_runtime: str | None = None
    samples: int = 0
    outputs: list[OutputCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    divergence: Divergence | None = None
    coverage: Coverage | None = None
    accuracy: Accuracy | None = None  # of a model in lower precision
    opset: int | None = None  # of an ONNX file that was written

    @property
    def verified(self) -> bool:
        """Whether every output matched the source framework's."""
        return self.verdict == "verified"

    def __bool__(self) -> bool:
        """Whether the target is proven, or within the loss that `min_snr` accepts."""
        has_budget = self.accuracy is not None and self.accuracy.min_snr_db is not None
        return self.verified or (self.verdict == "approximate" and has_budget)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which has no infinity: an error without bound is None, beside its fault."""
        return asdict(self, dict_factory=lambda items: {key: None if x == math.inf else x for key, x in items})

    def __str__(self) -> str:
        name_width, type_width = (
            max((len(getattr(x, key)) for x in self.outputs), default=0) for key in ("name", "type")
        )
        losses = {loss.name: str(loss) for loss in self.accuracy.outputs} if self.accuracy else {}
        lines = [f"{self.source} -> {self.target}" + f" (opset {self.opset})" * bool(self.opset)]
        for output in self.outputs:
            error = "values not compared" if output.max_error is None else f"max error {output.max_error:.2g}"
            error = losses.get(output.name, error)
            lines.append(f"  {output.name:{name_width}}  {output.type:{type_width}}  {error}")
            lines += [f"    {output.fault}"] if output.fault else []
        lines += str(self.divergence).split("\n") if self.divergence else []
        lines += self.accuracy.lines() if self.accuracy else []
        lines += [str(self.coverage)] if self.coverage else []
        lines += [f"note: {note}" for note in self.notes]
        return "\n".join(map(printable, [*lines, self.conclusion()]))

    def conclusion(self) -> str:
        """Only one verdict holds the word 'verified', so that a script can look for it."""
        count = f"{self.samples} sample{'s' * (self.samples != 1)}"
        pair = f"{self.target_runtime} against {self.source_runtime}, on {count}"
        if self.accuracy is not None and self.accuracy.outputs:
            pair = self.accuracy.comparison(str(self.target_runtime), str(self.source_runtime), self.samples)
        return {
            "approximate": f"approximate: {pair}",
            "verified": f"verified: {pair}{_PROVISOS.get(self.divergence.kind, '') if self.divergence else ''}",
            "differs": f"differs: {pair}",
            "consistent": f"consistent: {pair}; this is no proof",
            "inconclusive": f"inconclusive: {pair}, but part of the model could not be judged",
            "unchecked": f"unchecked: {pair if self.samples else 'no numbers were compared'}",
        }[self.verdict]


class Mismatch(Error):
    """The written model gives other numbers than its source, or `strict` wanted a proof. `report` has the details."""

    def __init__(self, report: Report) -> None:
        if report.verdict == "differs":
            faults = [f"  {output.name}: {output.fault}" for output in report.outputs if output.fault]
            lines = ["the converted model gives other results:", *faults]
            lines += [str(report.divergence)] if report.divergence else []
            remedy = "If that is rounding, raise --rtol or --atol. To look at the converted model, pass --keep."
            if report.accuracy is not None and report.accuracy.outputs:
                remedy = "Name a lower --min-snr, or a wider --precision. To look at the converted model, pass --keep."
        else:
            lines = [f"--strict asks for a proof, and the verdict is {report.conclusion()}"]
            lines += [f"  {note}" for note in report.notes]
            remedy = "Do as the notes say, or leave --strict out to accept the model as it is."
        super().__init__("\n".join(lines), file=report.source, remedy=remedy)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return Mismatch, (self.report,)
