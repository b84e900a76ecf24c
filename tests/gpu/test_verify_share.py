"""`gdrctl verify --share` proves the preload's mechanisms, and tries the relay's copies."""

import shutil

import pytest

from support import BUILD, need_programs, need_root
from support.drivers import StandinDriver
from support.programs import gdrctl_json

MECHANISMS = ["memory", "events", "counts", "segments"]


@pytest.fixture
def verify(daemon, driver):
    need_root()

    def run(status=0, gpus="0", env=None, **options):
        env = daemon.env | driver.environment() | {"CUDA_VISIBLE_DEVICES": gpus} | (env or {})
        return gdrctl_json("verify", "--share", env=env, status=status, **options)

    return run


def results(answer):
    return {trial["mechanism"]: trial["result"] for trial in answer["preload"]}


def test_each_mechanism_passes_and_leaves_nothing_behind(verify, daemon):
    answer = verify()
    assert results(answer) == dict.fromkeys(MECHANISMS, "passed"), answer["preload"]
    (copies,) = answer["relay"]
    assert (copies["result"], copies["to"]) == ("untried", None) and "two GPUs" in copies["message"]
    assert not daemon.json("ls", "--all").get("ipc_exporters")


def test_each_mechanism_fails_with_a_preload_that_does_nothing(verify, folder):
    shutil.copy(BUILD / "gdrctl", folder)
    shutil.copy(BUILD / "client/libgdrclient.so.1", folder / "libgdrshare.so")
    answer = verify(status=1, build=folder)
    assert results(answer) == dict.fromkeys(MECHANISMS, "failed") and not answer["verified"]
    assert "CUDA_ERROR_INVALID_CONTEXT" in answer["preload"][0]["message"]


def test_without_the_library_the_preload_is_untried(verify, folder):
    shutil.copy(BUILD / "gdrctl", folder)
    answer = verify(build=folder)
    assert results(answer) == dict.fromkeys(MECHANISMS, "untried")
    assert "cannot find libgdrshare.so" in answer["preload"][0]["message"]


def test_a_process_without_the_capability_uses_a_user_namespace(verify):
    need_programs("setpriv")
    answer = verify(prefix=["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all"])
    assert results(answer) == dict.fromkeys(MECHANISMS, "passed"), answer["preload"]


def test_two_gpus_the_relays_copies_are_tried_both_ways(verify, driver):
    if len(driver.gpus()) < 2:
        pytest.skip("two GPUs: this host has one")
    answer = verify(gpus="0,1")
    first, second = answer["gpus"]
    print(answer["relay"])
    assert [(t["from"], t["to"]) for t in answer["relay"]] == [(first, second), (second, first)]
    assert {trial["result"] for trial in answer["relay"]} <= {"passed", "blocked"}


@pytest.mark.parametrize(
    ("trait", "status", "direction", "result", "reason"),
    [("time-sliced", 0, 1, "blocked", "waits for"), ("bad-p2p", 1, 0, "failed", "lost its data")],
)
def test_a_poor_peer_copy_is_named(
    verify, driver, folder, trait, status, direction, result, reason
):
    if driver.is_real:
        pytest.skip("only the stand-in can be told to have a fault")
    answer = verify(status, "0,1", StandinDriver(folder, trait).environment())
    trial = answer["relay"][direction]
    assert trial["result"] == result and reason in trial["message"]


@pytest.mark.parametrize(
    ("config", "trait", "outcome"),
    [
        ("AllowCopies = no", "", "will fail, because gdrd has AllowCopies = no"),
        ("RelayRoute = host", "", "through host memory, because gdrd has RelayRoute = host"),
        ("RelayRoute = direct", "no-p2p", "may fail or stall"),
        ("", "exclusive", "will fail, because the relay needs a context"),
    ],
)
def test_no_route_is_promised_that_the_relay_will_not_take(
    start_daemon, configure, driver, folder, config, trait, outcome
):
    if driver.is_real:
        pytest.skip("only the stand-in has two GPUs in any mode")
    daemon = start_daemon(*configure(config))
    answer = daemon.json("verify", "--share", env=StandinDriver(folder, trait).environment())
    assert [trial["result"] for trial in answer["relay"]] == ["blocked"] * 2
    assert all(outcome in trial["remedy"] for trial in answer["relay"])


def test_a_platform_without_cuda_ipc_is_still_verified(verify, driver):
    if driver.is_real:
        pytest.skip("only the stand-in can be told to have a fault")
    driver.faults.write_text("cuIpcGetMemHandle 801")
    answer = verify()
    assert results(answer)["memory"] == "blocked" and answer["verified"]
