"""What a conversion or a verification found."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from graphferry.ir.errors import Error, printable

Verdict = Literal["verified", "differs", "consistent", "inconclusive", "unchecked"]


@dataclass(frozen=True)
class OutputCheck:
    name: str
    type: str
    max_error: float | None  # the largest absolute error in any sample; None if the values were not compared
    fault: str | None = None  # how it differs, if it does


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

    @property
    def verified(self) -> bool:
        """Whether every output matched the source framework's."""
        return self.verdict == "verified"

    def __bool__(self) -> bool:
        return self.verified

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which has no infinity: an error without bound is None, beside its fault."""
        data = asdict(self)
        for output in data["outputs"]:
            if output["max_error"] is not None and not math.isfinite(output["max_error"]):
                output["max_error"] = None
        return data

    def __str__(self) -> str:
        name_width, type_width = (
            max((len(getattr(x, key)) for x in self.outputs), default=0) for key in ("name", "type")
        )
        lines = [f"{self.source} -> {self.target}"]
        for output in self.outputs:
            error = "values not compared" if output.max_error is None else f"max error {output.max_error:.2g}"
            lines.append(f"  {output.name:{name_width}}  {output.type:{type_width}}  {error}")
            lines += [f"    {output.fault}"] if output.fault else []
        lines += [f"note: {note}" for note in self.notes]
        return "\n".join(map(printable, [*lines, self._conclusion()]))

    def _conclusion(self) -> str:
        """Only one verdict holds the word 'verified', so that a script can look for it."""
        count = f"{self.samples} sample{'s' * (self.samples != 1)}"
        pair = f"{self.target_runtime} against {self.source_runtime}, on {count}"
        return {
            "verified": f"verified: {pair}",
            "differs": f"differs: {pair}",
            "consistent": f"consistent: {pair}; this is no proof",
            "inconclusive": f"inconclusive: {pair}, but not every output could be judged",
            "unchecked": "unchecked: no numbers were compared",
        }[self.verdict]


class Mismatch(Error):
    """The written model gives other numbers than its source. `report` has the details."""

    def __init__(self, report: Report) -> None:
        faults = [f"  {output.name}: {output.fault}" for output in report.outputs if output.fault]
        super().__init__(
            "\n".join(["the converted model gives other results:", *faults]),
            file=report.source,
            remedy="If that is rounding, raise --rtol or --atol. To look at the converted model, pass --keep.",
        )
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return Mismatch, (self.report,)
