"""What `meson install` gives, used as an outsider would use it."""

import re
import shutil
import subprocess

import pytest

from support import BUILD, IS_SANITIZED, SOURCE, clean_environment, need_programs, need_root
from support.containers import CgroupBox
from support.programs import gdrctl_json

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitized build is not for installing")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture
def installed(folder):
    """The prefix, inside a staging folder."""
    need_programs("meson", "pkg-config", "readelf", "nm")
    output("meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", folder / "stage")
    return next((folder / "stage").rglob("bin/gdrctl")).parents[1]


def test_a_moved_installation_finds_its_helpers(installed, node):
    node.add_rails(1)
    assert gdrctl_json("--root", node.save(), "topo", build=installed / "bin")["gpus"]


def test_no_stand_in_is_installed(installed):
    assert {path.name.split(".")[0] for path in installed.rglob("lib*.so*")} == {"libgdrclient"}


def test_the_library_is_a_guest(installed):
    library = next(installed.rglob("libgdrclient.so.1"))
    for file in (library, installed / "bin/gdrctl"):
        needed = re.findall(r"NEEDED.*\[(.*?)[.-]", output("readelf", "-d", file))
        assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}

    header = re.sub(r"/\*.*?\*/", "", (installed / "include/gdrclient.h").read_text(), flags=re.S)
    declared = {f"{name}@@GDRCLIENT_1.0" for name in re.findall(r"(gdrclient_\w+)\(", header)}
    defined = {
        line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines()
    }
    assert defined - {"GDRCLIENT_1.0"} == declared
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


def boot_systemd(folder, cleanup):
    need_root()
    need_programs("systemctl", "systemd-sysusers", "systemd-tmpfiles", "unshare", "findmnt")
    box = CgroupBox()
    cleanup.callback(box.remove)
    boot = SOURCE / "tests/integration/under-systemd"
    subprocess.run([*box.prefix, boot, folder / "stage", folder], timeout=300)
    return dict(line.split(" ", 1) for line in (folder / "seen").read_text().splitlines())


def test_the_units_under_real_systemd(installed, folder, cleanup):
    assert boot_systemd(folder, cleanup) == {
        "before": "inactive",
        "scanned": "yes",
        "after": "active",
        "user": "gdrd",
        "capabilities": "0000000000000000",
        "fetched": "hello",
        "operator-as-root": "0",
        "operator-as-nobody": "2",
        "probe-reachable-by-nobody": "no",
        "rescan": "0",
        "after-restart": "0",
    }, (folder / "log").read_text()


def test_exports_survive_under_real_systemd(installed, folder, cleanup):
    shutil.copy(SOURCE / "tests/integration/crash_scenario.py", folder / "scenario.py")
    seen = boot_systemd(folder, cleanup)
    print(seen, (folder / "log").read_text())
    assert int(seen.pop("calls")) > 3600
    assert seen == {
        "restarts": "200",
        "mistakes": "[]",
        "unexpected-exports": "0",
        "strays-after-kills": "0",
        "past-the-limit": "EDQUOT",
        "held": "2000",
        "journal-has": "0 600",
        "same-after-restart": "True",
        "same-after-ten-crashes": "True",
        "same-after-watchdog": "True",
        "same-socket": "True",
        "bad-reload-fails": "True",
        "good-reload": "0",
        "metrics-file": "True",
        "left-after-stop": "0",
    }


@pytest.mark.parametrize("unit", ["gdrd.service", "gdrd-probe@.service"])
def test_the_sandbox_stays_tight(installed, unit):
    need_programs("systemd-analyze")
    path = next(installed.rglob(unit))
    report = output("systemd-analyze", "security", "--offline=true", "--threshold=30", path)
    print(report.splitlines()[-1])
    assert "OK" in report.splitlines()[-1]
