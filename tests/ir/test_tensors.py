import itertools

import numpy as np
import pytest

from graphferry.ir.tensors import row_major_bytes


@pytest.mark.parametrize("shape", [(3, 3, 100, 130), (1, 1, 300, 250), (70_001, 2), (1, 140_000), (2, 0, 3)])
def test_bytes_are_row_major_whatever_the_layout(shape):
    stored = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for perm in itertools.permutations(range(len(shape))):
        turned = stored.transpose(perm)
        for view in (turned, turned[::-1], turned[..., ::2], np.broadcast_to(turned[:1], turned.shape)):
            assert row_major_bytes(view).tobytes() == view.tobytes()
