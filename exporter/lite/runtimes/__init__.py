"""The runtimes that `--runtime` names, each as the kernels that it has."""

from graphferry.mappings.to_lite.kernels import LITERT, KernelSet


def kernels_of(runtime: str | None) -> KernelSet:
    if runtime == "litert-gpu":
        from graphferry.exporter.lite.runtimes.gpu import LITERT_GPU

        return LITERT_GPU
    if runtime == "litert-micro":
        from graphferry.exporter.lite.runtimes.micro import LITERT_MICRO

        return LITERT_MICRO
    return LITERT
