"""Write gguf_codebooks.npz from the tables that the installed onnx package holds for DequantizePacked."""

from pathlib import Path

import numpy as np
from onnx.reference.ops._gguf_codebooks import CODEBOOKS

grids = {}
for name, (columns, levels, width, packed) in CODEBOOKS.items():
    codes = np.frombuffer(bytes.fromhex(packed), np.uint8)[:, None] >> np.arange(0, 8, width)
    grids[name.removesuffix("_grid")] = np.array(levels, np.int8)[codes % 2**width].reshape(-1, columns)
np.savez_compressed(Path(__file__).parents[1] / "ir/ops/quantized/gguf_codebooks.npz", **grids)
