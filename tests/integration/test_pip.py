"""pip installs all of gdrd from the repository's root, and the package alone from client/python."""

import ctypes.util
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import gdrclient
from support import IS_SANITIZED, SOURCE, cannot_run, clean_environment, need_programs, need_root
from support.drivers import GPU_A, StandinDriver
from support.python import PACKAGE, run_python

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="pip makes a build of its own")

# The distribution's Python has the build backends, so that pip needs no network.
PYTHON = "/usr/bin/python3"
OFFLINE = ["--no-index", "--no-build-isolation"]
HELPERS = ["probe", "checker", "copier", "fleet", "keeper", "relay"]
PROGRAMS = {"bin/gdrd", "bin/gdrctl"} | {f"libexec/gdrd/gdrd-{helper}" for helper in HELPERS}
# `gdrctl share` names these in the variables.
LIBRARIES = {
    "LD_PRELOAD": "libexec/gdrd/libgdrshare.so",
    "NCCL_NET_PLUGIN": "libexec/gdrd/libnccl-net-gdrd.so",
}

# The first line starts a private gdrd, and that the probe. Putting GPU memory needs the checker,
# and copying it needs the copier. An empty /run hides any gdrd that the machine itself runs.
SESSION = """
    mount -t tmpfs -o mode=700 none /run
    gdrctl topo --json >topo.json
    gdrd --user 2>gdrd.log &
    trap "kill $!; wait" EXIT
    for try in $(seq 600); do gdrctl ls >/dev/null 2>&1 && break; sleep 0.1; done
    printf hello | gdrctl put greeting - >/dev/null
    "$0" -c "$1"
"""
ATTACH = """
import gdrclient
client = gdrclient.Client()
copy = client.alloc(5)
client.copy_from("greeting", copy)
print(client.attach("greeting").read().decode(), copy.read().decode(), gdrclient.__file__)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libgdrclient" in line})
"""


def run(*command, cwd=None, **env):
    unset = dict.fromkeys(["PYTHONPATH", "GDRCLIENT_LIBRARY"])
    done = subprocess.run(
        command, cwd=cwd, env=clean_environment(**unset | env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need_modules(*names):
    for name in names:
        if subprocess.run([PYTHON, "-c", f"import {name}"], capture_output=True).returncode:
            cannot_run(f"{PYTHON} has no module {name}")


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def repository(folder):
    """The URL of a git repository whose one commit holds the working tree."""

    def ignore(parent, names):
        if Path(parent) != SOURCE:
            return ["__pycache__"]
        return [name for name in names if name.startswith((".", "build", "dist"))]

    need_programs("git")
    clone = shutil.copytree(SOURCE, folder / "clone", symlinks=True, ignore=ignore)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--message=test")
    # Because the URL names a commit, pip builds it only once for several installations.
    return f"git+file://{clone}@{run(*git, 'rev-parse', 'HEAD').strip()}"


def check_installation(folder, prefix, added, python, **env):
    """`added` holds the files that pip put under `prefix`."""
    package = next(prefix.rglob("gdrclient/__init__.py")).parent
    sources = files_under(PACKAGE / "gdrclient") | {"libgdrclient.so.1"}
    expected = {str((package / name).relative_to(prefix)) for name in sources}
    expected |= PROGRAMS | set(LIBRARIES.values())

    def essential(files):
        return {name for name in files if "__pycache__" not in name and ".dist-info/" not in name}

    assert essential(added) == essential(expected)

    env |= StandinDriver(folder).environment()
    env |= {"PATH": f"{prefix}/bin:/usr/bin:/bin", "XDG_RUNTIME_DIR": "/run"}
    said = run("unshare", "--mount", "sh", "-ec", SESSION, python, ATTACH, cwd=folder, **env)
    assert said == f"hello hello {package}/__init__.py\n{package}/libgdrclient.so.1\n"
    assert GPU_A in [gpu["uuid"] for gpu in json.loads((folder / "topo.json").read_text())["gpus"]]
    said = run(prefix / "bin/gdrctl", "share", "--nccl", "printenv", *LIBRARIES, **env)
    assert said.split() == [str(prefix / path) for path in LIBRARIES.values()]


@pytest.mark.slow
def test_the_root_installs_everything(folder, repository):
    need_root()
    need_programs("unshare")
    need_modules("mesonpy", "ensurepip")
    install = ["-m", "pip", "install", *OFFLINE, f"--cache-dir={folder}/cache", repository]
    uninstall = ["-m", "pip", "uninstall", "--yes", "gdrclient"]

    venv = folder / "venv"
    run(PYTHON, "-m", "venv", "--system-site-packages", venv)
    before = files_under(venv)
    run(venv / "bin/python", *install)
    check_installation(folder, venv, files_under(venv) - before, venv / "bin/python")
    run(venv / "bin/python", *uninstall)
    assert files_under(venv) == before

    target = folder / "target"
    run(PYTHON, *install, f"--target={target}")
    check_installation(folder, target, files_under(target), PYTHON, PYTHONPATH=target)

    # Debian's pip wants that variable even for a user's own folder, which here is a temporary one.
    user = folder / "user"
    as_user = {"PYTHONUSERBASE": user, "PIP_BREAK_SYSTEM_PACKAGES": 1}
    run(PYTHON, *install, "--user", **as_user)
    check_installation(folder, user, files_under(user), PYTHON, **as_user)
    run(PYTHON, *uninstall, **as_user)
    assert files_under(user) == set()


def failed_setup(folder, **env):
    need_programs("meson")
    command = ["meson", "setup", "-Dwheel=true", folder / "build", SOURCE]
    done = subprocess.run(command, env=clean_environment(**env), capture_output=True, text=True)
    assert done.returncode != 0
    return done.stdout.partition("ERROR")[2]


def test_missing_libraries_are_named_with_their_packages(folder):
    need_programs("pkg-config")
    (folder / "pc").mkdir()
    for name in ("json-c", "libevent_core", "expat", "libarchive", "zlib", "libsystemd"):
        (folder / f"pc/{name}.pc").write_text(f"Name: {name}\nDescription:\nVersion: 9\n")
    said = failed_setup(folder, PKG_CONFIG_LIBDIR=folder / "pc", PKG_CONFIG_PATH=None)
    assert "the development files of libmd, libibverbs." in said
    assert "apt-get install" in said and "libmd-dev " in said and "libibverbs-dev " in said


def test_a_missing_compiler_is_named_with_its_package(folder):
    said = failed_setup(folder, CC=folder / "absent")
    assert "without a C compiler" in said and "apt-get install gcc" in said


@pytest.fixture(params=["git", "wheel"])
def package_alone(request, folder, repository):
    """The folder into which pip has installed client/python."""
    need_modules("flit_core", "pip")
    pip = [PYTHON, "-m", "pip", "--no-cache-dir"]
    wanted = f"{repository}#subdirectory=client/python"
    if request.param == "wheel":
        run(*pip, "wheel", *OFFLINE, f"--wheel-dir={folder}", folder / "clone/client/python")
        (wanted,) = folder.glob("*-py3-none-any.whl")
    run(*pip, "install", *OFFLINE, f"--target={folder}/site", wanted)
    return folder / "site"


def test_the_package_alone_uses_a_library_or_says_how_to_get_one(package_alone, daemon):
    assert (package_alone / "gdrclient/py.typed").exists()
    env = daemon.env | {"PYTHONPATH": package_alone}
    script = """
        import gdrclient
        try:
            print(gdrclient.__file__, gdrclient.Client().exports())
        except gdrclient.Error as error:
            print(error.code, error)
    """
    assert run_python(script, env) == f"{package_alone}/gdrclient/__init__.py []\n"

    said = run_python(script, env | {"GDRCLIENT_LIBRARY": package_alone / "absent"})
    assert said.startswith("no-library") and "Set GDRCLIENT_LIBRARY to the path" in said
    if not ctypes.util.find_library("gdrclient"):
        said = run_python(script, env | {"GDRCLIENT_LIBRARY": None, "LD_LIBRARY_PATH": None})
        assert said.startswith("no-library") and "'pip install git+URL'" in said


def test_both_ways_build_the_same_distribution():
    def project_table(folder):
        return (folder / "pyproject.toml").read_text().split("\n[project]\n")[1].split("\n\n")[0]

    assert project_table(SOURCE).strip() == project_table(PACKAGE).strip()
    assert f"version: '{gdrclient.__version__}'" in (SOURCE / "meson.build").read_text()


def test_the_wheel_s_build_file_lists_the_whole_package():
    listing = (PACKAGE / "meson.build").read_text()
    files = [name for name in files_under(PACKAGE / "gdrclient") if "__pycache__" not in name]
    assert files and [name for name in files if f"'gdrclient/{name}'" not in listing] == []
