import subprocess
import sys

import pytest

SCRIPT = """
import sys
from fastmr.task import heap

def pools_used():
    return len({id(thing) >> 14 for thing in [bytes(60) for _ in range(64)]})

kept = [bytes(60) for _ in range(40_000)]
del kept[::200]
before, blocks = pools_used(), sys.getallocatedblocks()
assert heap.smooth() is heap.smooth()
print(before, pools_used(), sys.getallocatedblocks() - blocks)
"""


@pytest.mark.skipif(not sys.getallocatedblocks(), reason="this Python does not use its own allocator")
def test_new_objects_come_from_a_pool_or_two_and_few_are_held():
    before, after, held = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert after <= 3 < before
    assert held < 20_000
