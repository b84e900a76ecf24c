"""GPU work inside the units' sandbox, with the stand-in driver."""

import shutil

import pytest

from support import eventually
from support.machine import USER
from support.nccl import AGENT, Rank, link, stream


def test_the_checker_and_the_copier_work(site):
    trials = site.json("CUDA_VISIBLE_DEVICES=0 gdrctl verify --share")["trials"]
    passed = {trial["route"] for trial in trials if trial["result"] == "passed"}
    assert passed == {"fd", "copy"}, trials


def test_the_probe_asks_all_three_libraries(site):
    pairs = site.json("gdrctl doctor --fail-on probe-failed")["pairs"]
    assert [pair["methods"] for pair in pairs] == [["dmabuf", "peermem"]] * 4


def test_the_packages_preload_works_with_the_service(site):
    trials = site.json("CUDA_VISIBLE_DEVICES=0 gdrctl verify --share")["preload"]
    assert [trial["result"] for trial in trials] == ["passed"] * 4, trials


@pytest.fixture
def start_rank(site, cleanup):
    """Starts an ordinary user's rank with the package's plugin, which can open only one GPU."""
    shutil.copy(AGENT, site.folder)
    plugin = site.run("gdrctl share --nccl -- printenv NCCL_NET_PLUGIN")
    prefix = ["nsenter", "--all", f"--target={site.init}", "setpriv", f"--reuid={USER}"]

    def start(gpu):
        env = {"STANDIN_GPUS": site.gpus, "STANDIN_OPENABLE": gpu.uuid, "GDRD_KEY": "k" * 32}
        rank = Rank(env, prefix=prefix, agent=f"/site/{AGENT.name}", plugin=plugin)
        cleanup.callback(rank.stop)
        return rank

    return start


def test_the_relay_works_and_outlives_a_restart_a_crash_and_an_upgrade(site, start_rank):
    def relay():
        return site.json("gdrctl status --fail-on never")["service"]["relay"]

    ranks = first, second = [start_rank(gpu) for gpu in site.node.gpus]
    assert "by peer copies" in link(first, second)
    pid = relay()["pid"]
    for slot, disturb in enumerate(
        [
            lambda: site.run("systemctl restart gdrd"),
            lambda: site.run("systemctl kill --kill-whom=main --signal=KILL gdrd"),
            lambda: site.install("--reinstall /dist/gdrd_*.deb"),
        ],
        start=1,
    ):
        disturb()
        stream(first, second)
        ranks.append(start_rank(site.node.gpus[1]))
        link(ranks[-1], first, slot)
        assert relay()["pid"] == pid
    for rank in ranks:
        rank.stop()
    eventually(lambda: relay() is None, "the idle relay has gone")
