"""What lower precision cost, and what it gained."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphferry.verification.reporting.names import ShortNames

_COSTLIEST = 3


@dataclass(frozen=True)
class OutputLoss:
    name: str
    snr_db: float | None  # signal over noise, up to 300 for no noise at all; None if the output is random
    max_error: float | None
    top1_agreement: float | None = None  # for scores over classes: how often the best one stays the best
    equal: float | None = None  # for integers and text: the share of elements that stay the same

    def __str__(self) -> str:
        if self.snr_db is None:
            return "random, so not compared"
        parts = [f"SNR {self.snr_db:.1f} dB"]
        parts += [f"max error {self.max_error:.2g}"] if self.equal is None else [f"{self.equal:.1%} equal"]
        parts += [] if self.top1_agreement is None else [f"top-1 agreement {self.top1_agreement:.1%}"]
        return ", ".join(parts)


@dataclass(frozen=True)
class LayerLoss:
    node: str
    op: str
    weights: int
    snr_db: float  # of the worst output, if this layer alone is rounded
    is_wide: bool  # it was kept in higher precision, so it does not cost that


@dataclass(frozen=True)
class NarrowPort:
    """An input or an output whose numbers are `(stored - zero_point) * scale`."""

    name: str
    dtype: str
    scale: float | None = None  # None for float16
    zero_point: int | None = None

    def __str__(self) -> str:
        grid = "" if self.scale is None else f", scale {self.scale:.9g}, zero point {self.zero_point}"
        return f"{self.name} is {self.dtype}{grid}"


@dataclass(frozen=True)
class Change:
    before: float
    after: float

    def spelt(self, unit: str, factor: float) -> str:
        before, after = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (self.before * factor, self.after * factor))
        return f"{before} {unit} -> {after} {unit} ({self.after / (self.before or 1):.2f} times)"


@dataclass(frozen=True)
class Accuracy:
    """Its `outputs` are in the order of the report's, and are empty if nothing was measured."""

    precision: str | None = None  # None for a file that was only checked
    min_snr_db: float | None = None
    measured_on: str | None = None  # "given", "held-out", "calibration", "recorded" or "generated" samples
    outputs: list[OutputLoss] = field(default_factory=list)
    size_bytes: Change | None = None
    latency_seconds: Change | None = None
    ports: list[NarrowPort] = field(default_factory=list)
    layers: list[LayerLoss] = field(default_factory=list)  # in the order in which they run
    wide_layers: list[str] = field(default_factory=list)
    float_verdict: str | None = None  # on the conversion before it lost precision

    def costliest(self) -> list[LayerLoss]:
        return sorted((layer for layer in self.layers if not layer.is_wide), key=lambda x: x.snr_db)[:_COSTLIEST]

    def comparison(self, runtime: str, source_runtime: str, samples: int) -> str:
        """What was compared with what, for the line that gives the verdict."""
        count = f"{samples} {self.measured_on} sample{'s' * (samples != 1)}"
        if self.precision is None:
            return f"{runtime} against {source_runtime}, on {count}"
        checked = f", which matches {source_runtime}" if self.float_verdict == "verified" else ", which is unproven"
        return f"{self.precision} in {runtime}, on {count}, against the conversion in full precision{checked}"

    def lines(self) -> Iterator[str]:
        short = ShortNames([*(layer.node for layer in self.layers), *self.wide_layers])
        yield from (f"port: {port}" for port in self.ports)
        if self.size_bytes:
            unit, factor = ("MB", 1e-6) if self.size_bytes.after >= 1e6 else ("kB", 1e-3)
            yield f"size: {self.size_bytes.spelt(unit, factor)}"
        if self.latency_seconds:
            yield f"latency: {self.latency_seconds.spelt('ms', 1e3)}"
        if wide := self.wide_layers:
            more = f" and {len(wide) - _COSTLIEST} more" * (len(wide) > _COSTLIEST)
            yield f"kept in higher precision: {', '.join(repr(short.of(name)) for name in wide[:_COSTLIEST])}{more}"
        if costliest := self.costliest():
            yield "the layers that cost most, with the SNR that each would leave alone:"
            yield from (f"  {x.snr_db:5.1f} dB  '{short.of(x.node)}' ({x.op})" for x in costliest)
