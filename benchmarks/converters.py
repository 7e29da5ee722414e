"""Runs graphferry and its peers, each as a user would and under the same conditions."""

import json
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cost import Cost, cost_of

PEERS = ("tf2onnx==1.17.0", "tensorflow", "openvino")
_ENOUGH_SECONDS = 3  # a measurement that has taken this long is not repeated


@dataclass
class Converters:
    work: Path
    runs: int
    tf2onnx_python: Path | None
    ovc_program: Path | None

    def install_peers(self) -> None:
        home = self.work / "peers"
        if not (home / "bin" / "ovc").exists():
            venv.create(home, with_pip=True)
            subprocess.run([home / "bin" / "pip", "install", "--quiet", *PEERS], check=True)
        self.tf2onnx_python, self.ovc_program = home / "bin" / "python", home / "bin" / "ovc"

    def median(self, command: Sequence[object], target: Path | None = None) -> Cost:
        """The run of median CPU time."""
        # Every contender runs from cached bytecode, as after `pip install`, whatever installed it.
        environment = {"PYTHONPYCACHEPREFIX": str(self.work / "bytecode"), **os.environ}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        environment["CI"] = "true"  # turns the telemetry of older OpenVINO off
        costs: list[Cost] = []
        while len(costs) < self.runs and sum(cost.cpu for cost in costs) < _ENOUGH_SECONDS:
            if target is not None:
                remove(target.parent)
                target.parent.mkdir(parents=True)
            costs.append(cost_of(command, environment))
            if costs[-1].failure:
                print(" ".join(map(str, command)), costs[-1].failure, sep="\n  ", file=sys.stderr)
                return costs[-1]
        return sorted(costs)[len(costs) // 2]

    def forget_peers(self) -> None:
        for record in self.work.glob("*/*/cost.json"):
            record.unlink()

    def warm_up(self, model: Path) -> None:
        """Fill the bytecode cache."""
        once = replace(self, runs=1)
        once.graphferry("warm-up", model, verify=True)
        once.tf2onnx("warm-up", model)
        once.ovc("warm-up", model)

    def target(self, converter: str, name: str, suffix: str = ".onnx") -> Path:
        return self.work / converter / name / f"model{suffix}"

    def graphferry(self, name: str, source: Path, suffix: str = ".onnx", *, verify: bool = False) -> Cost:
        target = self.target("verified" if verify else "graphferry", name, suffix)
        flag = "--strict" if verify else "--no-verify"  # so that any verdict but verified shows as a failure
        return self.median([sys.executable, "-P", "-m", "graphferry", "convert", source, target, flag], target)

    def written(self, name: str, source: Path, suffix: str = ".onnx") -> Path:
        """graphferry's conversion, which must succeed."""
        if failure := replace(self, runs=1).graphferry(name, source, suffix).failure:
            sys.exit(f"{source}: {failure}")
        return self.target("graphferry", name, suffix)

    def tf2onnx(self, name: str, source: Path) -> Cost | None:
        if self.tf2onnx_python is None:
            return None
        target = self.target("tf2onnx", name)
        reading = ["--saved-model", source, "--signature_def", "serving_default"]
        if source.is_file():
            reading = ["--graphdef", source, "--inputs", "x:0", "--outputs", "y:0"]
        command = [self.tf2onnx_python, "-m", "tf2onnx.convert", *reading, "--opset", 18, "--output", target]
        return self._peer(command, target)

    def ovc(self, name: str, source: Path) -> Cost | None:
        if self.ovc_program is None:
            return None
        target = self.target("ovc", name, ".xml")
        return self._peer([self.ovc_program, source, "--output_model", target, "--compress_to_fp16=False"], target)

    def _peer(self, command: Sequence[object], target: Path) -> Cost:
        """Measured once, however many parts ask."""
        record = target.with_name("cost.json")
        if not record.exists():
            cost = self.median(command, target)
            record.write_text(json.dumps(cost))
        return Cost(*json.loads(record.read_text()))


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
