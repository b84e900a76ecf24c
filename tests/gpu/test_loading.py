"""Loaders, which copy files into buffers."""

import errno
import random

import pytest

from support import HOST, MIB


@pytest.mark.parametrize("device", [0, HOST])
def test_a_loader_copies_exactly_its_range(daemon, driver, start_agent, folder, device):
    content = random.Random(1).randbytes(3 * MIB + 7)
    file = folder / "file"
    file.write_bytes(content)
    agent = start_agent()
    agent("alloc", 0, device, len(content))
    agent("write", 0, 0, "<<<")
    agent("write", 0, len(content) - 2, ">>")
    agent("load", 0, file, 5, 3, len(content) - 5)
    agent("load", 0, file, 0, 0, 0)
    agent("publish", 0, "x")
    assert daemon.gdrctl("get", "x", env=driver.environment()).stdout == b"<<<%b>>" % content[5:]

    past_the_file = agent.fails("invalid-argument", "load", 0, file, MIB, 0, 3 * MIB)
    assert f"ends before byte {len(content)}" in past_the_file["message"]
    assert (
        "pass the end" in agent.fails("invalid-argument", "load", 0, file, 0, 8, 3 * MIB)["message"]
    )
    assert agent.fails("system-error", "load", 0, folder, 0, 0, 1)["errno"] == errno.EISDIR


@pytest.mark.parametrize("call", ["cuMemHostRegister", "cuMemcpyHtoDAsync"])
def test_a_loader_reports_the_driver_s_failure(daemon, driver, start_agent, folder, call):
    if driver.is_real:
        pytest.skip("only the stand-in fails on request")
    (folder / "file").write_bytes(b"x")
    agent = start_agent()
    agent("alloc", 0, 0, 1)
    driver.faults.write_text(f"{call} 999")
    agent.fails("driver-failed", "load", 0, folder / "file", 0, 0, 1)
