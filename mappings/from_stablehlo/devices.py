"""Ops that place tensors on devices, or exchange them. A converted model has one device, so they do nothing."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.tensors import Tensor
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Operand
from graphferry.mappings.from_stablehlo.registry import HloRegion, Result, Takes, from_stablehlo

_HINTS = ("@Sharding", "@LayoutConstraint", "@annotate_device_placement", "@xla.sdy.FuncResultSharding")
_COLLECTIVES = ("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "reduce_scatter")
_ONE_DEVICE = "for one device only"


def _require_one_device(is_one: bool) -> None:
    if not is_one:
        raise Unsupported("it is split over several devices", remedy="Export the function for a mesh of one device.")


@from_stablehlo("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", *_HINTS, takes=Takes.BROADCASTS)
def hint(b: Builder, *operands: Operand) -> list[Operand]:
    return list(operands)


@from_stablehlo("replica_id", "partition_id", limits=_ONE_DEVICE)
def only_device(b: Builder, *, result: Result, devices: int) -> Value:
    _require_one_device(devices == 1)
    return b.constant(0, result.dtype)


@from_stablehlo(*_COLLECTIVES, limits=_ONE_DEVICE)
def collective(b: Builder, *operands: Value, devices: int, results: Sequence[Result]) -> list[Value]:
    _require_one_device(devices == 1)
    return [b.cast(x, result.dtype) for x, result in zip(operands, results, strict=True)]


@from_stablehlo("collective_permute", limits=_ONE_DEVICE)
def permute(b: Builder, x: Value, *, source_target_pairs: Tensor, devices: int) -> Value:
    _require_one_device(devices == 1)
    return x if source_target_pairs.size else b.full_like(x, 0)


@from_stablehlo("sdy.manual_computation", limits=_ONE_DEVICE)
def on_each_shard(b: Builder, *operands: Value, regions: Sequence[HloRegion], devices: int) -> list[Operand]:
    _require_one_device(devices == 1)
    return regions[0](*operands)


@from_stablehlo("@AllocateBuffer")
def allocate(b: Builder, *, result: Result) -> Value:
    return b.full(result.shape, 0, result.dtype)
