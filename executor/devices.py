"""Which device a name stands for."""

from collections.abc import Iterable

from graphferry.ir.errors import BadArgument

CPU = "cpu"


class NoSuchDevice(BadArgument):
    """A fault of the request, which a check must not take for one of the model."""


def choose(device: str, offered: Iterable[str], runtime: str) -> str:
    """The one of `offered` that `device` names. Case does not count, nor ONNX Runtime's suffix."""
    known = {_plain(name): name for name in offered}
    if _plain(device) not in known:
        listed = ", ".join(map(repr, known.values()))
        raise NoSuchDevice(f"{runtime} has no device {device!r} here", remedy=f"Choose from: {listed}.")
    return known[_plain(device)]


def choose_with_helper(device: str, offered: Iterable[str], runtime: str) -> tuple[str, bool]:
    """Also tells whether the CPU may take what the device cannot, which `gpu,cpu` asks for."""
    first, _, helper = device.rpartition(",")
    is_helped = bool(first) and is_cpu(helper)
    return choose(first if is_helped else device, offered, runtime), is_helped


def is_cpu(device: str) -> bool:
    return _plain(device) == CPU


def labelled(runtime: str, device: str, is_helped: bool = False) -> str:
    """A runtime as a report names it."""
    return runtime if is_cpu(device) else f"{runtime} on {device}{' and the CPU' * is_helped}"


def _plain(name: str) -> str:
    return name.strip().lower().removesuffix("executionprovider").removesuffix(":0")
