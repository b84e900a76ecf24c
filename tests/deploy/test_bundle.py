"""The tarball and the wheel, for a user with no root and no compiler."""

import re
import subprocess
import sys

import pytest

from support import SOURCE, clean_environment, need_programs, need_root
from support.roots import OLDEST_CAT, built, make_oldest, sysroot

SHARE = """
    export GDRD_KEY=$(gdrctl keygen)
    gdrd --user 2>/dev/null &
    trap "kill $!" EXIT
    for try in $(seq 600); do gdrctl ls >/dev/null 2>&1 && break; sleep 0.1; done
    gdrctl doctor --fail-on never
    echo shared bytes | gdrctl put greeting - --host
    gdrctl get greeting
"""
# What SHARE prints: the doctor's description of the node, and then the bytes that were put.
SHARED = re.compile(r"^Node +\S+, Linux.*^shared bytes$", re.M | re.S)
LOADED_BY_OTHERS = ["libgdrshare.so", "libnccl-net-gdrd.so"]


def unpack(machine, into):
    into.mkdir()
    archive = built(f"gdrd-*-linux-{machine}.tar.gz")
    subprocess.run(["tar", "-C", into, "-xf", archive, "--strip-components=1"], check=True)
    return into


def run_script(script, prefix=(), **env):
    command = [*prefix, "/bin/sh", "-ec", script]
    return subprocess.check_output(command, env=clean_environment(**env), text=True, timeout=300)


def as_user_in(root):
    enter = f"""
        for folder in proc sys dev; do mount --rbind /$folder {root}/$folder; done
        exec chroot --userspec=1234:1234 {root} "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", enter, "-"]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_everything_needs_only_glibc_2_28(folder, machine):
    tree = unpack(machine, folder / "tree")
    files = [*tree.glob("bin/*"), *tree.glob("libexec/gdrd/*"), tree / "lib/libgdrclient.so.1"]
    files += [tree / "lib" / name for name in LOADED_BY_OTHERS]
    assert len(files) == 11 and tree / "libexec/gdrd/gdrd-relay" in files
    for file in files:
        said = subprocess.check_output(["readelf", "-hdV", file], text=True)
        assert {"x86_64": "X86-64", "aarch64": "AArch64"}[machine] in said and "PATH" not in said
        needed = set(re.findall(r"NEEDED.*\[(.*?)[.-]", said))
        assert needed <= {"libc", "libm", "libdl", "libpthread", "librt", "ld"}
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", said))) <= 28


def test_an_ordinary_user_in_the_oldest_image(folder):
    need_root()
    root = make_oldest(folder / "root")
    unpack("x86_64", root / "tmp/any folder")
    prefix = as_user_in(root)
    said = run_script(f'PATH="/tmp/any folder/bin:/bin"; {SHARE}', prefix, XDG_RUNTIME_DIR=None)
    assert SHARED.search(said)


def test_the_preload_and_the_plugin_load_in_the_oldest_image(folder):
    need_root()
    root = make_oldest(folder / "root")
    unpack("x86_64", root / "gdrd")
    script = f"""
        PATH=/gdrd/bin:/bin
        eval "$(gdrctl env share --nccl)"
        LD_PRELOAD=$LD_PRELOAD:$NCCL_NET_PLUGIN {OLDEST_CAT} /proc/self/maps
    """
    said = run_script(script, as_user_in(root))
    assert all(f" /gdrd/lib/{name}\n" in said for name in LOADED_BY_OTHERS)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_preload_intercepts_with_glibc_2_28(folder, machine):
    """Its dlsym() is written in assembly for each architecture."""
    need_programs("qemu-aarch64")
    tree, root = unpack(machine, folder / "tree"), sysroot(machine)
    build = [SOURCE / f"build-bundle-{machine}/toolchain/cc", "-O2", "-fPIC", "-D_GNU_SOURCE"]
    source = SOURCE / "tests/deploy/intercepted.c"
    for output, flags in (
        ("libcuda.so.1", ["-shared", "-DDRIVER", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]),
        ("neighbour.so", ["-shared", "-DNEIGHBOUR", "-ldl"]),
        ("program", ["-ldl"]),
    ):
        subprocess.run([*build, source, *flags, "-o", folder / output], check=True)
    (loader,) = root.glob("lib64/ld-linux-*")
    start = [f"qemu-{machine}", "-L", root, "-E", f"LD_LIBRARY_PATH={folder}:{root}/lib64"]

    def run(*preloads):
        listed = ":".join(map(str, preloads))
        command = [*start, "-E", f"LD_PRELOAD={listed}", loader, folder / "program"]
        env = clean_environment(GDRD_SOCKET=folder / "none")
        return subprocess.check_output(command, env=env, text=True, timeout=120).split()

    ours, neighbour = tree / "lib/libgdrshare.so", folder / "neighbour.so"
    assert run(neighbour) == ["pid", "pid", "next"]
    assert run(ours, neighbour) == run(neighbour, ours) == ["token", "token", "next"]


def test_aarch64_under_emulation(folder):
    need_programs("qemu-aarch64")
    tree = unpack("aarch64", folder / "tree")
    emulate = f"exec qemu-aarch64 -L {sysroot('aarch64')}"
    (folder / "path").mkdir()
    # gdrd looks for a helper beside itself first.
    for script, program in (
        ("path/gdrd", "bin/gdrd"),
        ("path/gdrctl", "bin/gdrctl"),
        ("tree/bin/gdrd-probe", "libexec/gdrd/gdrd-probe"),
    ):
        (folder / script).write_text(f'#!/bin/sh\n{emulate} {tree / program} "$@"\n')
        (folder / script).chmod(0o755)
    said = run_script(
        f"PATH={folder}/path:$PATH; {SHARE}", GDRD_SOCKET=None, XDG_RUNTIME_DIR=folder
    )
    assert SHARED.search(said)


def test_pkg_config_follows_the_folder(folder):
    tree = unpack("x86_64", folder / "tree")
    build = f"cc -o {folder}/importer {SOURCE}/client/examples/importer.c"
    env = clean_environment(PKG_CONFIG_PATH=tree / "lib/pkgconfig", LD_LIBRARY_PATH=tree / "lib")
    subprocess.run(
        f"{build} $(pkg-config --cflags --libs gdrclient)", shell=True, env=env, check=True
    )
    assert str(tree) in subprocess.check_output(["ldd", folder / "importer"], env=env, text=True)


def test_the_wheel_carries_the_library_and_the_programs(folder):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target"]
    subprocess.run([*install, folder / "site", built("gdrclient-*_x86_64.whl")], check=True)
    read = "import gdrclient; print(gdrclient.Client().attach('greeting').read(0, 6))"
    said = run_script(
        f'PATH={folder}/site/bin:$PATH; {SHARE} {sys.executable} -c "{read}"',
        PYTHONPATH=folder / "site",
        GDRCLIENT_LIBRARY=None,
        XDG_RUNTIME_DIR=folder,
    )
    assert SHARED.search(said) and said.endswith("bytearray(b'shared')\n")
    show = "sh -c 'cat /proc/self/maps; ls $NCCL_NET_PLUGIN'"
    said = run_script(f"{folder}/site/bin/gdrctl share --nccl -- {show}")
    assert all(f"{folder}/site/libexec/gdrd/{name}\n" in said for name in LOADED_BY_OTHERS)
    sources, installed = SOURCE / "client/python/gdrclient", folder / "site/gdrclient"
    assert all((installed / path.relative_to(sources)).exists() for path in sources.rglob("*.py"))
