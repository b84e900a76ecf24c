"""What `meson install` gives, used as an outsider would use it."""

import re
import subprocess

import pytest

from support import BUILD, IS_SANITIZED, SOURCE, clean_environment, code_blocks
from support.programs import gdrctl_json

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitized build is not for installing")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def test_a_moved_installation_finds_its_helpers(installed, node):
    node.add_rails(1)
    assert gdrctl_json("--root", node.save(), "topo", build=installed / "bin")["gpus"]


def test_no_stand_in_is_installed(installed):
    assert {path.name.split(".")[0] for path in installed.rglob("lib*.so*")} == {
        "libgdrclient",
        "libgdrshare",
        "libnccl-net-gdrd",
    }


def test_the_library_is_a_guest(installed):
    library = next(installed.rglob("libgdrclient.so.1"))
    for file in (library, installed / "bin/gdrctl"):
        needed = re.findall(r"NEEDED.*\[(.*?)[.-]", output("readelf", "-d", file))
        assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}

    header = re.sub(r"/\*.*?\*/", "", (installed / "include/gdrclient.h").read_text(), flags=re.S)
    symbols = output("nm", "-D", "--defined-only", library)
    defined = set(re.findall(r" (\w+)@@GDRCLIENT_1\.\d+$", symbols, re.M))
    assert defined == set(re.findall(r"(gdrclient_\w+)\(", header))
    unversioned = re.findall(r" (?!GDRCLIENT_1\.)([^@ \n]+)$", symbols, re.M)
    assert unversioned == []
    assert "Py" not in output("nm", "-D", "--undefined-only", library)
    used = set(re.findall(r" (\w+)@", output("nm", "-D", "--undefined-only", library)))
    assert not used & {"pthread_create", "sigaction", "signal", "exit", "_exit", "puts", "printf"}


def test_the_examples_build_with_pkg_config_alone(installed, folder, daemon):
    libraries = next(installed.rglob("libgdrclient.so")).parent
    env = clean_environment(
        PKG_CONFIG_PATH=libraries / "pkgconfig", LD_LIBRARY_PATH=libraries, **daemon.env
    )
    flags = output(
        "pkg-config",
        f"--define-variable=prefix={installed}",
        "--cflags",
        "--libs",
        "gdrclient",
        env=env,
    )
    for name in ("publisher", "importer"):
        output("cc", "-o", folder / name, SOURCE / f"client/examples/{name}.c", *flags.split())
    env["CUDA_VISIBLE_DEVICES"] = ""
    with subprocess.Popen([folder / "publisher"], env=env) as publisher:
        assert "every byte is right" in output(folder / "importer", env=env)
    assert publisher.returncode == 0


@pytest.mark.parametrize("has_gpu", [False, True])
def test_try_says_which_memory_it_shares(driver, has_gpu):
    env = clean_environment(**driver.environment(), CUDA_VISIBLE_DEVICES="0" if has_gpu else "")
    said = output(SOURCE / "packaging/try", BUILD, env=env)
    assert f"of {'GPU' if has_gpu else 'host'} memory with no copy, and every byte is right" in said


def test_the_readme_s_c_runs(installed, folder, daemon, driver):
    (folder / "readme.c").write_text(f"""
        #include <gdrclient.h>
        int main(void) {{
            gdrclient *client;
            gdrclient_buffer *buffer;
            gdrclient_error *error;
            size_t size = 100;
            {code_blocks("README.md", "c")[0]}
            return error || gdrclient_buffer_route(buffer) != GDRCLIENT_ROUTE_FD;
        }}""")
    library = next(installed.rglob("libgdrclient.so.1"))
    flags = [f"-I{installed}/include", library, f"-Wl,-rpath,{library.parent}"]
    output("cc", "-o", folder / "readme", folder / "readme.c", *flags)
    env = clean_environment(**daemon.env, **driver.environment())
    assert subprocess.run(folder / "readme", env=env).returncode == 0
