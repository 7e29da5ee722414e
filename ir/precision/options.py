"""What a conversion is asked to give up."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from graphferry.ir.errors import BadArgument

PrecisionKind = Literal["float16", "int8-weights", "int4-weights", "int8"]
PortDType = Literal["int8", "uint8", "float16"]
KINDS: tuple[str, ...] = get_args(PrecisionKind)
PORT_DTYPES: tuple[str, ...] = get_args(PortDType)


@dataclass(frozen=True)
class Precision:
    kind: str
    calibrate: Any = None  # samples, in any form that `data` may have
    io_dtype: str | None = None
    min_snr: float | None = None  # in dB, for every output

    @classmethod
    def of(cls, kind: str | None, calibrate: object, io_dtype: str | None, min_snr: float | None) -> Self | None:
        """From what a caller gives. None if the model is to keep its precision."""
        if kind is not None:
            return cls(kind, calibrate, io_dtype, min_snr)
        for flag, given in (("calibrate", calibrate), ("io-dtype", io_dtype), ("min-snr", min_snr)):
            if given is not None:
                raise BadArgument(f"--{flag} needs --precision", remedy=f"Add --precision int8, or leave --{flag} out.")
        return None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise BadArgument(f"{self.kind!r} is no precision", remedy=f"Choose from: {', '.join(KINDS)}.")
        if self.io_dtype not in (None, *PORT_DTYPES):
            cause = f"inputs and outputs cannot be {self.io_dtype!r}"
            raise BadArgument(cause, remedy=f"Choose from: {', '.join(PORT_DTYPES)}.")
        if self.has_integer_ports and self.kind != "int8":
            cause = f"{self.io_dtype} inputs and outputs need ranges, which {self.kind} does not calibrate"
            raise BadArgument(cause, remedy="Use --precision int8 with --calibrate, or leave --io-dtype out.")
        if self.kind == "int8" and self.calibrate is None:
            remedy = "Give some dozens of real inputs with --calibrate PATH, or use --precision int8-weights."
            raise BadArgument("int8 needs data to calibrate on", remedy=remedy)
        check_budget(self.min_snr)

    @property
    def has_integer_ports(self) -> bool:
        return self.io_dtype in ("int8", "uint8")


def check_budget(min_snr: float | None) -> None:
    if min_snr is not None and not (isinstance(min_snr, int | float) and math.isfinite(min_snr)):
        raise BadArgument(f"--min-snr must be a number of decibels, such as 25, not {min_snr!r}")
