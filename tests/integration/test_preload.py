"""libgdrshare.so on the stand-in. tests/gpu/test_cuda_ipc.py has what the real driver runs too."""

import errno
import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

from support import BUILD, IS_SANITIZED, MIB, SOURCE, clean_environment, eventually, need_programs
from support.containers import BUILD_INSIDE
from support.cuda_ipc import COUNTS_BYTES, INVALID_CONTEXT, INVALID_HANDLE, KEY, MAP_FAILED, PRELOAD


def export_all(exporter, byte=5):
    """Shares one of each kind, in the order in which PyTorch does."""
    return {
        "byte": str(byte),
        "segments": exporter("export-segments", f"1,{byte}", slot=1),
        "memory": exporter.share(byte),
        "counts": exporter("make-counts", COUNTS_BYTES),
        "event": exporter("export-event"),
    }


def import_all(importer, exporter, shared):
    importer("open-event", shared["event"])
    importer("open", shared["memory"])
    importer("open-segments", shared["segments"], slot=1)
    assert importer("read") == importer("read", slot=1) == shared["byte"]
    count = int(exporter("count", shared["counts"]))
    importer("drop", shared["counts"])
    assert int(exporter("count", shared["counts"])) == count - 1


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer adds symbols of its own")
def test_it_exports_only_what_it_intercepts_and_needs_only_libc():
    table = subprocess.check_output(["nm", "-DP", "--defined-only", BUILD / PRELOAD], text=True)
    listed = re.findall(r"^    (\w+);", (SOURCE / "client/preload/gdrshare.map").read_text(), re.M)
    assert sorted(line.split()[0] for line in table.splitlines()) == sorted(listed)
    dynamic = subprocess.check_output(["readelf", "-d", BUILD / PRELOAD], text=True)
    needed = set(re.findall(r"NEEDED.*\[(\w+)", dynamic))
    assert needed <= {"libc", "libdl", "libpthread", "librt", "libm", "ld"}


@pytest.mark.parametrize("order", ["", "ours", "ours other", "other ours"])
def test_a_program_that_shares_nothing_sees_no_change_and_never_calls_gdrd(driver, folder, order):
    paths = {"ours": BUILD / PRELOAD, "other": BUILD / "tests/libother-preload.so"}
    env = {"LD_PRELOAD": " ".join(str(paths[name]) for name in order.split())}
    env |= driver.environment() | {"GDRD_SOCKET": folder / "socket"}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        listener.setblocking(False)
        program = BUILD / "tests/preload-as-guest"
        done = subprocess.run(program, env=clean_environment(**env), capture_output=True, text=True)
        assert done.returncode == 0 and "libgdrshare[" not in done.stderr, done.stdout + done.stderr
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("route", ["linked", "dlsym", "runtime", "old-runtime"])
def test_each_mechanism_works_by_each_way_to_the_driver(ipc, route):
    exporter, importer = ipc.agent(route), ipc.agent(route)
    import_all(importer, exporter, export_all(exporter))
    exporter("export-fd", slot=1)
    assert ipc.notes() == []


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_each_mechanism_works_beside_a_preload_that_wraps_the_same_calls(ipc, order):
    libraries = [f"{BUILD_INSIDE}/{name}" for name in (PRELOAD, "tests/libother-preload.so")]
    env = {"LD_PRELOAD": ":".join(libraries[::order])}
    exporter = ipc.agent("linked", **env)
    shared = export_all(exporter)
    for importer in (ipc.agent(**env), ipc.agent_beside(exporter, **env)):
        import_all(importer, exporter, shared)
    assert ipc.notes() == []


def test_memory_that_went_unseen_is_noticed_among_many_handles(ipc):
    """The stand-in gives the freed memory's number to the next export, whatever its address."""
    exporter, importer = ipc.agent(), ipc.agent()
    exporter("export-more", 200)
    stale = exporter.share(1)
    exporter("export-more", 200)
    exporter("alloc", 2, slot=1)
    exporter("free-unseen")
    exporter("export", slot=1)
    assert importer.result("open", stale) == INVALID_HANDLE


def test_one_importer_tells_apart_exporters_with_its_own_pid(ipc):
    first, second, importer = ipc.agent(), ipc.agent(), ipc.agent()
    shared = [export_all(process, byte) for byte, process in enumerate([first, second, importer])]
    import_all(importer, first, shared[0])
    import_all(importer, second, shared[1])
    second("hold", 1)
    second("record")
    assert importer.result("query") != 0
    importer("open-event", shared[0]["event"])
    assert importer.result("query") == 0


def test_threads_export_and_import_at_once(ipc):
    exporter, importer = ipc.agent(), ipc.agent()
    for _ in range(3):
        events = exporter("export-event", slot="all").split(";")
        exporter("alloc", 7, slot="all")
        for memory in exporter("export", slot="all").split(";"):
            importer("open", memory, slot="all")
        exporter("free", slot="all")
        importer("open-event", events[-1], slot="all")
        for segments in exporter("export-segments", "20,0", slot="all").split(";"):
            importer("open-segments", segments, slot="all")
            assert importer("read", slot="all").split(";") == [" ".join(map(str, range(20)))] * 4
            importer("free-segments", slot="all")
        exporter("free-segments", slot="all")
    assert ipc.exporters()[0]["segments"] == 0 and ipc.notes() == []


def test_containers_of_a_pod_share_one_shm_and_no_uid(ipc):
    exporter = ipc.agent()
    import_all(ipc.agent_beside(exporter, uid=2000), exporter, export_all(exporter))


def test_ls_has_one_line_for_a_process_and_the_log_says_what_it_did(ipc):
    exporter = ipc.agent(GDRD_SHARE_LOG=ipc.folder / "log")
    exporter("make-event")
    assert ipc.exporters() == []
    shared = export_all(exporter)
    exporter("export-segments", "40,0", slot=2)
    exporter("make-counts", COUNTS_BYTES + 8)
    (listed,) = ipc.exporters()
    assert (listed["shm_files"], listed["segments"]) == (3, 41)
    lines = ipc.daemon.gdrctl("ls", env={"GDRD_KEY": KEY}).text.splitlines()
    assert [line.split() for line in lines if "ipc-agent-" in line] == [[listed["name"], "3", "41"]]
    assert f"pid {exporter.pid()})" in ipc.daemon.gdrctl("ls", "--all").text
    assert "ipc-agent" not in ipc.daemon.gdrctl("ls").text

    exporter("unlink", shared["counts"])
    exporter("free-segments", slot=2)
    assert ipc.exporters() == [listed | {"shm_files": 2, "segments": 1}]
    log = (ipc.folder / "log").read_text()
    assert "intercepting cuIpcGetMemHandle" in log and f"took back {shared['counts']}" in log


def test_an_importer_can_be_the_last_to_close_the_counts(ipc):
    exporter, importer = ipc.agent(), ipc.agent()
    shared = export_all(exporter)
    import_all(importer, exporter, shared)
    importer("unlink", shared["counts"])
    assert importer.result("unlink", "/torch_1_2_3") == -errno.ENOENT

    ipc.agent_beside(exporter, preload=False)("unlink", shared["counts"])
    eventually(lambda: ipc.exporters()[0]["shm_files"] == 2, "the deleted file is taken back")


def test_foreign_handles_are_refused_but_the_key_does_not_guard_memory(ipc):
    exporter, plain = ipc.agent(), ipc.agent(preload=False)
    stranger = ipc.agent(GDRD_KEY="the key of another space", GDRD_DEADLINE=0.5)
    shared = export_all(exporter)
    own = stranger("export-segments", "1,9", slot=2)
    assert stranger.result("open-event", shared["event"]) == MAP_FAILED
    assert stranger.result("open-segments", shared["segments"]) == -errno.ESTALE
    assert stranger.result("drop", shared["counts"]) == -errno.ENOENT
    assert stranger.result("open", shared["memory"], slot=3) == INVALID_HANDLE
    assert sum("GDRD_KEY" in note for note in ipc.notes()) == 3
    plain("open", shared["memory"], slot=3)

    # Without the library, this would map whatever the importer has under that number.
    assert stranger.result("open-segments", plain("export-segments", "1,1")) == -errno.ESRCH
    assert stranger.result("open", plain.share(1, slot=1)) == INVALID_CONTEXT
    assert plain.result("open-segments", shared["segments"], slot=2) == -errno.EBADF
    stranger("open-segments", own)
    assert stranger("read") == "9"


def test_a_handle_of_an_exporter_without_the_library_needs_no_check(ipc):
    importer = ipc.agent(GDRD_SOCKET="/none")
    importer("open", ipc.agent_beside(ipc.agent(), preload=False).share(6))
    assert importer("read") == "6" and ipc.notes() == []


def stale_and_fresh(exporter):
    """Returns two handles, which the driver both takes for that of the memory with a 2."""
    stale = exporter.share(1)
    exporter("free")
    return stale, exporter.share(2)


def tells_apart(importer, stale, fresh):
    importer("open", fresh)
    return importer("read") == "2" and importer.result("open", stale, slot=1) == INVALID_HANDLE


def test_a_memory_handle_waits_for_gdrd_and_is_refused_without_it(ipc, start_daemon):
    exporter, patient, hasty = ipc.agent(), ipc.agent(), ipc.agent(GDRD_DEADLINE=1)
    stale, fresh = stale_and_fresh(exporter)
    with ipc.daemon.stopped():
        patient.agent.send("open", 0, fresh)
        assert hasty.result("open", fresh) == INVALID_HANDLE
        assert not patient.agent.has_answered(0.3)
    assert patient.agent.receive()["result"] == 0

    late = ipc.agent()
    ipc.daemon.process.kill()
    ipc.daemon.process.wait()
    assert hasty.result("open", stale) == INVALID_HANDLE
    late.agent.send("open", 0, stale)
    ipc.daemon = start_daemon()
    assert late.agent.receive()["result"] == INVALID_HANDLE
    eventually(ipc.exporters, "the exporter is back")
    assert tells_apart(hasty, stale, fresh)
    silent, absent = ipc.notes()[:2]
    assert "cannot be checked: gdrd is not answering" in silent and "cannot be checked" in absent


def remount_shm(agent, options):
    command = ["mount", "-o", f"remount,{options}", "/dev/shm"]
    subprocess.run(["nsenter", "-m", "-p", "-t", str(agent.pid()), *command], check=True)


@pytest.mark.parametrize("fault", ["full", "read-only", "fills up", "deleted"])
def test_handles_are_checked_whatever_becomes_of_the_exporters_shm(ipc, fault):
    need_programs("nsenter")
    exporter = ipc.agent()
    importers = [ipc.agent(), ipc.agent_beside(exporter, GDRD_SOCKET="/none")]
    remount_shm(exporter, "ro" if fault == "read-only" else "size=1")
    if fault == "full":
        (exporter.shm() / "filler").write_text("x")
    early = exporter.share(3, slot=2)
    for importer in importers:
        importer("open", early, slot=2)
    if fault == "fills up":
        for _ in range(os.sysconf("SC_PAGESIZE") // 8 // 128):
            exporter("export-more", 128)
    elif fault == "deleted":
        next(exporter.shm().glob("gdrshare.*")).unlink()
        importers.append(ipc.agent_beside(exporter, GDRD_SOCKET="/none"))
    stale, fresh = stale_and_fresh(exporter)
    # The exporter looks for deleted files when it has connected, and then twice a second.
    time.sleep(0.6)
    assert all(tells_apart(importer, stale, fresh) for importer in [*importers, ipc.agent()])
    assert all("has freed" in note for note in ipc.notes())


def test_another_user_in_the_container_needs_no_gdrd_for_memory(ipc):
    exporter = ipc.agent()
    handles, counts = stale_and_fresh(exporter), exporter("make-counts", COUNTS_BYTES)
    assert tells_apart(ipc.agent_beside(exporter, uid=2000, GDRD_SOCKET="/none"), *handles)
    importer = ipc.agent_beside(exporter, uid=2000)
    importer("open", handles[1])
    assert importer("drop", counts) == "0"


def test_a_number_of_an_unknown_driver_is_not_taken_for_a_token(ipc):
    env = {"STANDIN_IPC_LAYOUT": "moved", "GDRD_SOCKET": "/none"}
    exporter = ipc.agent(preload=False, **env)
    importer, handle = ipc.agent_beside(exporter, **env), exporter.share(3)
    importer("open", handle[:16] + "0200005c" + handle[24:])
    (note,) = ipc.notes()
    assert importer("read") == "3" and "layout that libgdrshare does not know" in note


def test_the_log_of_an_importer_and_one_that_cannot_be_written(ipc):
    exporter, importer = ipc.agent(), ipc.agent("linked", GDRD_SHARE_LOG="/none/log")
    import_all(importer, exporter, export_all(exporter))
    first, *others = ipc.notes()
    assert "GDRD_SHARE_LOG=/none/log cannot be written: No such file" in first
    for start in ("intercepting cuIpcOpenMem", "opened a memory handle", "opened an event handle"):
        assert any(note.startswith(start) for note in others), start
    assert first not in others


@pytest.mark.parametrize("fault", ["absent", "silent", "bad key"])
def test_one_container_needs_no_gdrd(ipc, fault):
    env = {"absent": {"GDRD_SOCKET": "/none"}, "silent": {}, "bad key": {"GDRD_KEY": "short"}}
    exporter = ipc.agent(**env[fault])
    importer = ipc.agent_beside(exporter, **env[fault])
    with ipc.daemon.stopped():
        shared = export_all(exporter)
        import_all(importer, exporter, shared)
        exporter("free-segments", slot=1)
        assert importer.result("open-segments", shared["segments"], slot=1) == -errno.ESTALE
    first, second = ipc.notes()
    assert first.startswith("other containers cannot use") and "has freed" in second
    if fault == "silent":
        shared["segments"] = exporter("export-segments", "1,5", slot=1)
        import_all(ipc.agent(), exporter, shared)
    else:
        assert ipc.daemon.json("ls", "--all") == {"exports": []}


@pytest.mark.parametrize("layout", ["moved", "renamed"])
def test_an_unknown_driver_is_passed_through_and_named_once(ipc, layout):
    exporter = ipc.agent(STANDIN_IPC_LAYOUT=layout)
    handles = [(exporter.share(3, slot), exporter("export-event", slot=slot)) for slot in (0, 1)]
    said = ipc.notes()
    assert len(said) == {"moved": 2, "renamed": 1}[layout]
    assert all("layout that libgdrshare does not know" in note for note in said)
    for preload, (memory, event) in zip([True, False], handles, strict=True):
        importer = ipc.agent_beside(exporter, preload, STANDIN_IPC_LAYOUT=layout)
        importer("open", memory)
        importer("open-event", event)
        assert importer("read") == "3"


def test_an_unknown_allocator_keeps_its_descriptors(ipc):
    libraries = (PRELOAD, "tests/libc10_cuda-future.so")
    exporter = ipc.agent(LD_PRELOAD=":".join(f"{BUILD_INSIDE}/{name}" for name in libraries))
    segments = exporter("export-segments", "2,4")
    for preload in (True, False):
        importer = ipc.agent_beside(exporter, preload)
        importer("open-segments", segments)
        assert importer("read") == "4 5"
    (note,) = ipc.notes()
    assert "expandable segments in a way" in note


def test_counts_of_an_unknown_size_are_named_once(ipc):
    exporter = ipc.agent()
    for slot in (0, 1):
        exporter.share(1, slot)
        exporter("make-counts", 2 * COUNTS_BYTES)
        exporter("export-event")
    (note,) = ipc.notes()
    assert "reference counts" in note


@pytest.mark.parametrize("has_store", [False, True])
def test_an_idle_exporter_is_found_after_a_restart(ipc, start_daemon, start_keeper, has_store):
    if has_store:
        ipc.daemon.stop()
        ipc.daemon = start_keeper()
    exporter, old, new = ipc.agent(), ipc.agent(), ipc.agent()
    shared = export_all(exporter)
    import_all(old, exporter, shared)
    if has_store:
        ipc.daemon.crash()
    else:
        ipc.daemon.process.kill()
        ipc.daemon.process.wait()
        old("drop", shared["counts"])
        late = exporter("export-segments", "1,8", slot=2)
        ipc.daemon = start_daemon()
        new("open-segments", late, slot=2)
    for importer in (new, old):
        import_all(importer, exporter, shared)
    assert len(ipc.exporters()) == 1


@pytest.mark.parametrize("end", ["exit", "kill", "exec"])
def test_the_files_go_with_the_process_and_not_with_its_child(ipc, end):
    first = ipc.agent(preload=False)
    descriptors = ipc.daemon.idle_descriptors()
    exporter = ipc.agent_beside(first)
    shared = export_all(exporter)
    pid = exporter.pid()
    exporter("fork")
    import_all(importer := ipc.agent(), exporter, shared)
    importer.agent.stop()
    if end == "exec":
        exporter("exec")
    elif end == "kill":
        os.kill(pid, signal.SIGKILL)
    else:
        exporter.agent.process.stdin.close()
    eventually(lambda: ipc.exporters() == [], "the process is not listed", seconds=15)
    eventually(lambda: ipc.daemon.descriptors() == descriptors, "gdrd has closed the files")
    if end == "exit":
        assert list(first.shm().glob("gdrshare.*")) == []
    first.agent.stop()
    exporter.agent.process.wait(30)


def test_a_child_does_not_keep_a_connection_that_gdrd_has_yet_to_answer(ipc):
    first = ipc.agent(preload=False)
    exporter = ipc.agent_beside(first, GDRD_SHARE_LOG=1)
    with ipc.daemon.stopped():
        exporter("export-event")
        eventually(lambda: "lost the connection to gdrd" in ipc.notes(), "it has given up")
        eventually(exporter.has_socket, "it has connected again")
        pid = exporter.pid()
        exporter("fork")
    eventually(lambda: "connected to gdrd again" in ipc.notes(), "gdrd has answered")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: ipc.exporters() == [], "the process is not listed", seconds=15)
    first.agent.stop()
    exporter.agent.process.wait(30)


@pytest.mark.parametrize("imports", [1, 9])
def test_freed_segments_are_held_by_nobody(ipc, driver, imports):
    """The importer fetches ahead, and for longer if its imports come with no pause."""
    exporter, importer = ipc.agent(), ipc.agent()
    before = driver.used_memory()
    kept = exporter("export-segments", "2,0")
    exporter("export-segments", "4,0", slot=1)
    importer.agent.send("\n".join([f"open-segments 0 {kept}"] * imports))
    for _ in range(imports):
        assert json.loads(importer.agent.process.stdout.readline())["result"] == 0
    exporter("free-segments", slot=1)
    eventually(lambda: driver.used_memory() == before + 4 * MIB, "only the kept two are left")


def test_a_program_may_close_the_sockets_of_the_library(ipc):
    exporter, importer = ipc.agent(), ipc.agent()
    shared = export_all(exporter)
    import_all(importer, exporter, shared)
    files = [ipc.folder / name for name in ("exporter", "importer")]
    for process, file in zip([exporter, importer], files, strict=True):
        assert process("replace-sockets", file) == "1"
    exporter("free-segments", slot=1)
    shared["segments"] = exporter("export-segments", "1,5", slot=1)
    eventually(lambda: ipc.daemon.log.read_text().count("event=offer") == 2, "it is back")
    import_all(importer, exporter, shared)
    for process, file in zip([exporter, importer], files, strict=True):
        open_files = [os.readlink(fd) for fd in process.descriptors()]
        assert file.read_bytes() == b"" and open_files.count(str(file)) == 2


def test_the_files_of_ended_processes_are_removed_by_the_next(ipc):
    running = ipc.agent()
    ended = ipc.agent_beside(running)
    export_all(running)
    shm = running.shm()
    kept = set(shm.iterdir())
    export_all(ended)
    ended.kill()
    left = {file for file in set(shm.iterdir()) - kept if re.search(r"\.[0-9a-f]{7}", file.name)}
    for file in shm.iterdir():
        os.utime(file, (0, 0))
    ipc.agent_beside(running)("make-event")
    assert len(left) == 2 and not any(file.exists() for file in left)
    assert all(file.exists() for file in kept)


def test_80_gb_of_segments_fit_the_default_limits(ipc):
    """They are as many as 80 GiB has of PyTorch's, which are larger than the stand-in's."""
    exporter, importer = ipc.agent(), ipc.agent()
    importer("open-segments", exporter("export-segments", "4096,0"))
    assert ipc.exporters()[0]["segments"] == 4096 and ipc.notes() == []


def test_a_limit_is_named_and_what_it_refused_follows_when_there_is_room(
    ipc, start_daemon, configure
):
    ipc.daemon.stop()
    ipc.daemon = start_daemon(*configure("DescriptorsPerWorkload = 40"))
    exporter, importer = ipc.agent(), ipc.agent(GDRD_DEADLINE=0.5)
    exporter("export-segments", "38,0")
    refused = exporter("export-segments", "5,0", slot=1)
    assert importer.result("open-segments", refused) == -errno.ESTALE
    assert "DescriptorsPerWorkload" in ipc.notes()[0]
    exporter("free-segments")
    eventually(lambda: ipc.exporters()[0]["segments"] == 5, "the rest has been offered")
    importer("open-segments", refused)
