"""Loads a TensorFlow Lite file on the GPU accelerator or in Micro. Where those cannot start, LiteRT's CPU stands in."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from graphferry.executor.lite_gpu_session import NO_GPU, LiteGpuSession
from graphferry.executor.lite_micro_session import LiteMicroSession
from graphferry.formats.runtime import Feeds, Loader, Probe

_CHROMIUM = Path("/usr/lib/chromium")  # Debian's package has a software driver for Vulkan, and a loader for it
_DRIVER, _VULKAN = "vk_swiftshader_icd.json", "libvulkan.so.1"


def _first(folders: Iterable[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def gpu_loader(model: Path, signature: str | None, otherwise: Loader | None) -> Loader:
    """On a GPU; else on a software driver; else as `otherwise` does."""
    named = [Path(x).parent for x in os.environ.get("VK_ICD_FILENAMES", "").split(os.pathsep) if x]
    driver, vulkan = (_first([*named, _CHROMIUM], name) for name in (_DRIVER, _VULKAN))

    def after(loader: Loader | None, cause: str) -> Loader | None:
        return loader if NO_GPU in cause else None

    if driver is not None and vulkan is not None:
        opening, environment = partial(LiteGpuSession, model, signature, vulkan), {"VK_ICD_FILENAMES": str(driver)}
        otherwise = Loader(opening, environment=environment, retry=partial(after, otherwise))
    return Loader(partial(LiteGpuSession, model, signature), retry=partial(after, otherwise))


class MicroProbe(Probe):
    def caveats(self, feeds: Feeds) -> list[str]:
        size = self.host.call("arena")
        return [f"The model needs an arena of {size:,} bytes here, and somewhat less with pointers of 32 bits."]


def micro_loader(model: Path, otherwise: Loader) -> Loader:
    def retry(cause: str) -> Loader | None:
        return otherwise if "No module named 'tflite_micro'" in cause else None

    return Loader(partial(LiteMicroSession, model), MicroProbe, retry=retry)
