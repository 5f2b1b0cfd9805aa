import numpy as np
import pytest

from tests.runtime.programs import noise, tiled
from tvm_ext.runtime.layout import BytePlanes, Gather, Pad, Rebias, Transpose, pack
from tvm_ext.runtime.packer import Packer


@pytest.mark.parametrize("shape", [(1, 1), (5, 41), (64, 64), (70, 70)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("int8", (), ()),
        ("uint8", (Rebias(),), ()),
        ("uint8", (), (Pad((1, 0, 0, 0), (0, 0, 2, 0), 7), Rebias())),
        ("int32", (), (Transpose((3, 1, 0, 2)), BytePlanes())),
        ("int16", (), (Gather((3,), (2,), 1),)),
    ],
)
def test_a_packer_does_what_the_steps_do(shape, dtype, before, after):
    layout, values = (*before, *tiled(*shape, 4, 16), *after), noise(shape[::-1], dtype).T
    packer, expected = Packer(layout, shape, dtype), pack(values, layout).tobytes()
    assert packer.pack(values).tobytes() == expected
    if packer.is_reversible:
        np.testing.assert_array_equal(packer.unpack(np.frombuffer(expected, np.uint8)), values, strict=True)
