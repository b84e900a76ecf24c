"""`gdrctl share` and `gdrctl env share` load our libraries, and override no choice of a user."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import BUILD, IS_SANITIZED, cannot_run, clean_environment, need_programs, need_root
from support.programs import gdrctl, gdrctl_json

PRELOAD = BUILD / "client/preload/libgdrshare.so"
PLUGIN = BUILD / "client/nccl/libnccl-net-gdrd.so"

runs_a_program = pytest.mark.skipif(
    IS_SANITIZED, reason="a sanitized preload loads only into sanitized programs"
)


def settings(*words, **env):
    return gdrctl_json("env", "share", *words, env={"LD_PRELOAD": None} | env)


def run(program, *words, prefix=(), **env):
    command = [*prefix, program, *words]
    return subprocess.run(command, env=clean_environment(**env), capture_output=True, text=True)


@runs_a_program
def test_the_program_gets_the_preload_and_what_env_prints():
    done = gdrctl("share", "--nccl", "--", "sh", "-c", "env; cat /proc/$$/maps")
    given = settings("--nccl")["env"]
    assert (given["LD_PRELOAD"], given["NCCL_NET_PLUGIN"]) == (str(PRELOAD), str(PLUGIN))
    assert {f"{name}={value}" for name, value in given.items()} <= set(done.text.splitlines())
    assert f" {PRELOAD}\n" in done.text and done.errors == ""


def test_nccl_is_left_alone_unless_asked():
    assert settings() == {"env": {"LD_PRELOAD": str(PRELOAD)}, "notes": []}
    assert gdrctl("env", "share").text == f"export LD_PRELOAD='{PRELOAD}'\n"
    assert settings("--socket", "/run/other.sock")["env"]["GDRD_SOCKET"] == "/run/other.sock"


@runs_a_program
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "{}"),
        ("libm.so.6 libdl.so.2", "{}:libm.so.6 libdl.so.2"),
        ("libm.so.6 {}", "libm.so.6 {}"),
        ("/none/libasan.so.8 libm.so.6", "/none/libasan.so.8:{}:libm.so.6"),
        ("/none/libclang_rt.asan-x86_64.so", "/none/libclang_rt.asan-x86_64.so:{}"),
        ("/gone/libgdrshare.so", "{}:/gone/libgdrshare.so"),
    ],
)
def test_ours_is_added_once_and_before_all_but_a_sanitizer(before, after):
    assert settings(LD_PRELOAD=before.format(PRELOAD))["env"]["LD_PRELOAD"] == after.format(PRELOAD)


@runs_a_program
def test_a_preload_that_wraps_dlsym_hides_nothing(folder, driver):
    need_programs("cc")
    source = """void *dlvsym(void *, const char *, const char *), *dlopen(const char *, int);
        void *dlsym(void *library, const char *name) {
            void *(*real)(void *, const char *) = dlvsym(dlopen("libdl.so.2", 2), "dlsym", VERSION);
            return real(library, name);
        }"""
    version = "2.2.5" if os.uname().machine == "x86_64" else "2.17"
    build = ["cc", "-shared", "-fPIC", f'-DVERSION="GLIBC_{version}"', "-xc", "-", "-ldl"]
    subprocess.run([*build, "-o", folder / "other.so"], input=source.encode(), check=True)
    env = driver.environment() | {"LD_PRELOAD": folder / "other.so", "GDRD_SHARE_LOG": "1"}
    script = "import ctypes; ctypes.CDLL('libcuda.so.1').cuIpcGetMemHandle"
    errors = gdrctl("share", "--", sys.executable, "-c", script, env=env).errors
    assert "intercepting cuIpcGetMemHandle" in errors


@pytest.mark.parametrize("place", ["environment", "file"])
@pytest.mark.parametrize(
    ("name", "value", "note", "loads_plugin"),
    [
        ("NCCL_PROTO", "LL128", "corrupt", True),
        ("NCCL_PROTO", "^LL", "corrupt", True),
        ("NCCL_PROTO", "simple", None, True),
        ("NCCL_PROTO", "^LL128", None, True),
        ("NCCL_CUMEM_ENABLE", "0", "cannot be exported", True),
        ("NCCL_NET_PLUGIN_REF_COUNT", "2", None, True),
        ("NCCL_NET_PLUGIN_REF_COUNT", "0", "drop the plugin", True),
        ("NCCL_NET_PLUGIN", f"/old/{PLUGIN.name}", "cannot be read", False),
        ("NCCL_NET_PLUGIN", "gdrd", None, True),
        ("NCCL_NET_PLUGIN", f"{PLUGIN},ofi", None, True),
        ("NCCL_NET_PLUGIN", "ofi", "will not use", False),
        ("NCCL_NET_PLUGIN", "none", "will not use", False),
        ("NCCL_NET", "Socket", "will not use", False),
    ],
)
def test_the_users_choice_is_kept(folder, place, name, value, note, loads_plugin):
    file = folder / ".nccl.conf"
    if place == "file":
        file.write_bytes(f"\ufeff# ours\r\n{name} = {value}\r\n".encode())
    answer = settings("--nccl", HOME=folder, **({} if place == "file" else {name: value}))
    assert name not in answer["env"]
    assert any(key.startswith("NCCL_") for key in answer["env"]) == loads_plugin
    assert len(answer["notes"]) == bool(note)
    for text in answer["notes"]:
        assert note in text and f"{name}={value}" in text
        assert (str(file) in text) == (place == "file")


def test_both_choices_of_another_network_are_named():
    first, second = settings("--nccl", NCCL_NET="IB", NCCL_NET_PLUGIN="ofi")["notes"]
    assert "NCCL_NET_PLUGIN=ofi" in first and "NCCL_NET=IB" in second


def test_an_empty_variable_is_no_choice():
    assert settings("--nccl", NCCL_NET="", NCCL_NET_PLUGIN="") == settings("--nccl")


@runs_a_program
def test_the_program_takes_gdrctls_place():
    command = [BUILD / "gdrctl", "share", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.terminate()
    assert (pid, process.returncode) == (process.pid, -signal.SIGTERM)


@runs_a_program
@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        (["share", "sh", "-c", "echo $0 >&2; exit 7", "--nccl"], 7, "--nccl"),
        (["share", "no-such-program"], 127, "no-such-program"),
        (["share", "/etc/passwd"], 126, "/etc/passwd"),
        (["share", "-nccl", "--", "true"], 2, "'-nccl' is not known"),
        (["share", "--nccl"], 2, "needs a command"),
        (["env", "nccl", "--nccl"], 2, "env share --nccl"),
        (["env", "share", "--gpu", "0000:19:00.0"], 2, "does not take"),
    ],
)
def test_statuses(words, status, complaint):
    assert complaint in gdrctl(*words, status=status, env={"PATH": "/bin:/usr/bin"}).errors


@runs_a_program
def test_a_static_program_runs_after_a_warning_also_as_a_scripts_interpreter(folder):
    need_programs("cc")
    static = folder / "static"
    build = ["cc", "-static", "-xc", "-", "-o", static]
    subprocess.run(build, input=b"int main(void) { return 7; }", check=True)
    (folder / "script").write_text(f"#! {static} -x\n")
    (folder / "script").chmod(0o755)
    for command in ("static", "script"):
        errors = gdrctl("share", command, env={"PATH": f"/nowhere:{folder}"}, status=7).errors
        assert f"{static} is linked statically" in errors


@runs_a_program
def test_a_setuid_program_gets_a_warning_only_where_it_loses_the_preload(folder):
    need_root()
    need_programs("setpriv")
    if os.statvfs(folder).f_flag & os.ST_NOSUID or "NoNewPrivs:\t1" in (
        Path("/proc/self/status").read_text()
    ):
        cannot_run("setuid has no effect here")
    cat = shutil.copy(shutil.which("cat"), folder)
    os.chown(cat, 1234, 1234)
    os.chmod(cat, 0o4755)
    for prefix, is_lost in (((), True), (("setpriv", "--no-new-privs"), False)):
        done = run(BUILD / "gdrctl", "share", cat, "/proc/self/maps", prefix=prefix)
        assert ("setuid" in done.stderr, PRELOAD.name not in done.stdout) == (is_lost, is_lost)


def lay_out(top, libraries):
    for name in ("bin", libraries):
        (top / name).mkdir(parents=True, exist_ok=True)
    for library in (PRELOAD, PLUGIN):
        shutil.copy(library, top / libraries)
    return shutil.copy(BUILD / "gdrctl", top / "bin")


@pytest.mark.parametrize("libraries", ["bin", "libexec/gdrd"])
def test_the_libraries_are_found_from_the_real_place_of_gdrctl(folder, libraries):
    (folder / "link").symlink_to(lay_out(folder / "top", libraries))
    said = run(folder / "link", "env", "share", "--nccl").stdout
    assert all(f"'{folder / 'top' / libraries / file.name}'" in said for file in (PRELOAD, PLUGIN))


@pytest.mark.parametrize(
    ("top", "libraries", "complaint"),
    [
        ("a b", "bin", "blank or a colon"),
        ("a:b", "bin", "blank or a colon"),
        ("a,b", "bin", "has a comma"),
        ("a", "elsewhere", "cannot find libgdrshare.so"),
    ],
)
def test_a_library_that_cannot_be_loaded_stops_the_command(folder, top, libraries, complaint):
    done = run(lay_out(folder / top, libraries), "share", "--nccl", "echo", "started")
    assert (done.returncode, done.stdout) == (2, "") and complaint in done.stderr
