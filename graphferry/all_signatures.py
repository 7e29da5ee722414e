"""Every signature of a model in one file, for the formats that can hold several."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphferry.conversion import convert, verify
from graphferry.detection import detect
from graphferry.exporter.staging import Staging
from graphferry.format_table import format_of_target
from graphferry.verification.reporting.report import Mismatch, Report


def convert_together(
    source: str, target: str, pages: Mapping[str, str | None], options: Mapping[str, Any]
) -> tuple[list[Report], bool]:
    """A report for each signature in `pages`, and whether any is refused. `options` are those of `convert`.

    It is the joined file that is verified. A loss of precision is measured on each signature before they are joined.
    """
    is_lossy, is_refused, reports = options["precision"] is not None, False, []
    checks_whole = options["verify"] and not is_lossy and options["runtime"] is None
    checking = {name: x for name, x in options.items() if name in inspect.signature(verify).parameters}
    with Staging(target, detect(source).stored) as staging:
        parts = {name: staging.path.with_name(f"{at}_{staging.path.name}") for at, name in enumerate(pages)}
        for name, page in pages.items():
            own = {"verify": False, "strict": False, "report": None} if checks_whole else {"report": page}
            try:
                reports.append(convert(source, parts[name], **{**options, **own, "signature": name, "keep": True}))
            except Mismatch as mismatch:
                reports.append(mismatch.report)
                is_refused = True
        format_of_target(target).join(parts, staging.path)
        for at, (name, page) in enumerate(pages.items() if checks_whole else ()):
            checked = verify(source, staging.path, **{**checking, "signature": name, "report": page, "strict": False})
            reports[at] = replace(checked, notes=list(dict.fromkeys([*reports[at].notes, *checked.notes])))
            is_refused |= checked.verdict == "differs" or (options["strict"] and not checked.verified)
        if options["keep"] or not is_refused:
            staging.publish()
    return [
        replace(report, target=f"{target} ({name})") for name, report in zip(pages, reports, strict=True)
    ], is_refused
