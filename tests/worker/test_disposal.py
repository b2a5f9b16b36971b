import os

import psutil
import pytest
from support.faults import wait_for

from fastmr.worker.disposal import Disposal


@pytest.mark.parametrize("ending", [Disposal.free, Disposal.close_in_background])
def test_names_go_at_once_and_descriptors_afterwards(tmp_path, ending):
    (root := tmp_path / "root").mkdir()
    for index in range(10):
        with open(root / str(index), "wb") as file:
            file.truncate(2 << 20)
    me, disposal = psutil.Process(), Disposal()
    descriptors, children = me.num_fds(), me.children()
    disposal.remove(str(root))
    assert (root.exists(), me.num_fds()) == (False, descriptors + 10)
    ending(disposal)
    assert me.num_fds() == descriptors
    for heir in set(me.children()) - set(children):
        wait_for(lambda pid=heir.pid: os.waitpid(pid, os.WNOHANG)[0])
