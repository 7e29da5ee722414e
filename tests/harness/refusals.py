"""How the command line must answer a bad model."""

import tempfile
from pathlib import Path

from click.testing import CliRunner

from graphferry.cli import main


def refusal(source, *flags):
    """The message of `graphferry convert`, which must exit 1 and write nothing."""
    with tempfile.TemporaryDirectory() as folder:
        result = CliRunner().invoke(
            main, ["convert", str(source), f"{folder}/out.onnx", *flags], catch_exceptions=False
        )
        assert (result.exit_code, result.stdout, list(Path(folder).iterdir())) == (1, "", [])
    assert "bug in graphferry" not in result.stderr
    assert result.stderr.replace("\n", "").isprintable()
    return result.stderr
