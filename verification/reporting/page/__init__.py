"""A report as one HTML page, which needs no network and runs no script."""

import importlib.metadata
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from graphferry.exporter.staging import Staging
from graphferry.formats.options import Reading
from graphferry.formats.summary import Ports
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.reporting.page.losses import loss_sections
from graphferry.verification.reporting.page.markup import tag
from graphferry.verification.reporting.page.picture import graph_picture
from graphferry.verification.reporting.page.plot import error_plot
from graphferry.verification.reporting.report import Report, TensorError
from graphferry.verification.settings import TargetFile
from graphferry.verification.verifier import Evidence

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Page:
    def __init__(self, path: str | os.PathLike[str], source: Path | None) -> None:
        """Raises at once if the page could not be written."""
        self._path, self._source = path, source
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise BadArgument("a report is an HTML page", remedy="End its name in .html.", file=path)
        with Staging(path, source):
            pass

    def compose(self, report: Report, graph: Graph, target: TargetFile, evidence: Evidence | None) -> None:
        """While the target still lies at its `path`."""
        trace, names = evidence or Evidence()
        self._text = render(report, Ports.of(graph), _declared_by(target, graph) or names, trace)

    def write(self) -> None:
        with Staging(self._path, self._source) as staging:
            staging.path.write_text(self._text, "utf-8")
            staging.publish()


def _declared_by(target: TargetFile, graph: Graph) -> Ports | None:
    names = [target.edits.output_name(str(value.name)) for value in graph.outputs]
    outputs = [*dict.fromkeys(target.tensors[name] for name in names)] if target.tensors else None
    try:
        return target.model.format.summarize(target.model, Reading(outputs=outputs)).declared
    except Error:  # such as for TensorFlow Lite
        return None


def render(report: Report, before: Ports, after: Ports | None, trace: Sequence[TensorError]) -> str:
    style = Element("style")
    style.text = files(__name__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{report.verdict}: {report.target}"),
        style,
    )
    body = tag(
        "body",
        tag("h1", report.verdict, class_=report.verdict),
        tag("p", tag("code", f"{report.source} → {report.target}")),
        tag("p", report.conclusion()),
        *_findings(report),
        *(loss_sections(report.accuracy) if report.accuracy else ()),
        tag("h2", "Interface"),
        tag("div", _interface("Before", before), _interface("After", after), class_="sides"),
        *_figures(report, trace),
        tag("p", f"graphferry {importlib.metadata.version('graphferry')}", class_="faint"),
    )
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _findings(report: Report) -> Iterator[Element]:
    if report.divergence:
        first, *details = str(report.divergence).split("\n")
        yield tag("div", tag("p", first, class_="strong"), *(tag("p", line) for line in details), id="divergence")
    if report.coverage:
        yield tag("p", str(report.coverage), id="coverage")
    if report.notes:
        yield tag("ul", *(tag("li", note) for note in report.notes))
    if report.outputs:
        rows = [
            (x.name, x.type, "not compared" if x.max_error is None else f"{x.max_error:.2g}", x.fault or "none")
            for x in report.outputs
        ]
        yield tag("h2", "Outputs")
        yield tag("table", _row("th", ["name", "type", "largest error", "fault"]), *(_row("td", x) for x in rows))


def _interface(title: str, ports: Ports | None) -> Element:
    if ports is None:
        return tag("p", "The target's interface could not be read.", id=title.lower())
    sides = {"input": ports.inputs, "output": ports.outputs}
    rows = [
        tag("tr", tag("th", side), tag("td", name), tag("td", type))
        for side, types in sides.items()
        for name, type in types.items()
    ]
    return tag("table", tag("caption", title), *rows, id=title.lower())


def _figures(report: Report, trace: Sequence[TensorError]) -> Iterator[Element]:
    divergence = report.divergence
    trace = divergence.trace if divergence else trace
    plot = error_plot(trace, divergence.tensor if divergence else None)
    yield tag("h2", "Error along the graph")
    if plot is None:
        yield tag("p", "No inner tensors were compared.")
    else:
        count = sum(step.tolerance_used is not None for step in trace)
        scope = f"{count:,} of {len(trace):,} tensors were paired with the target's"
        yield tag(
            "p",
            f"Each tensor's worst element, as its error over its tolerance, on one sample. {scope}.",
            class_="faint",
        )
        yield plot
    if divergence:
        yield tag("h2", "Around the first divergence")
        yield graph_picture(divergence)


def _row(cell: str, texts: Iterable[str]) -> Element:
    return tag("tr", *(tag(cell, text) for text in texts))
