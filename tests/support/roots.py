"""Makes clean root file systems, which are kept in build-deploy between runs, and finds the
packages that tests/deploy/run has built."""

import shutil
import subprocess

from support import SOURCE, cannot_run, need_programs, need_root

WORK = SOURCE / "build-deploy"
DIST = WORK / "dist"

# These are downloaded but not installed. The root stays clean, and a test can install them later
# without a network.
FOR_LATER = (
    "libevent-core-2.1-7 libexpat1 ibverbs-providers gcc libc6-dev pkg-config podman runc "
    "slurmd slurmctld slurm-client munge python3"
)
# In make_oldest()'s root, this stands in for cat, because the static busybox takes no preload.
OLDEST_CAT = "iconv -f UTF-8 -t UTF-8"


def built(pattern):
    found = sorted(DIST.glob(pattern))
    if not found:
        cannot_run(f"there is no {pattern}; tests/deploy/run builds it")
    return found[-1]


def bootstrap(name, suite, *options):
    need_root()
    need_programs("mmdebstrap")
    root, draft = WORK / name, WORK / f"{name}.draft"
    if not root.exists():
        shutil.rmtree(draft, ignore_errors=True)
        WORK.mkdir(exist_ok=True)
        command = ["unshare", "--mount", "mmdebstrap", "--quiet", *options, suite, draft]
        subprocess.run(command, check=True)
        draft.rename(root)
    return root


def debian_12():
    fetch = f'chroot "$1" apt-get install -qq --download-only --no-install-recommends {FOR_LATER}'
    return bootstrap(
        "debian-12",
        "bookworm",
        "--variant=apt",
        "--include=systemd,systemd-sysv,dbus",
        "--skip=cleanup/apt",
        f"--customize-hook={fetch}",
    )


def debian_11():
    return bootstrap("debian-11", "bullseye", "--variant=extract", "--include=coreutils,dash")


def sysroot(machine):
    path = SOURCE / f"build-bundle-{machine}/toolchain/conda/{machine}-conda-linux-gnu/sysroot"
    if not path.exists():
        cannot_run(f"there is no toolchain for {machine}; tests/deploy/run makes it")
    return path


def make_oldest(root):
    """Makes a root with only busybox and glibc 2.28, which is laid out as in RHEL 8."""
    need_programs("busybox")
    for folder in ("usr/lib64", "usr/bin", "tmp", "proc", "dev", "sys"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for folder in ("lib64", "bin"):
        (root / folder).symlink_to(f"usr/{folder}")
    libraries = ["ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"]
    for name in libraries:
        shutil.copy(sysroot("x86_64") / "lib64" / name, root / "usr/lib64")
    shutil.copy(sysroot("x86_64") / "usr/bin/iconv", root / "usr/bin")
    shutil.copy(shutil.which("busybox"), root / "usr/bin")
    subprocess.run(["chroot", root, "/bin/busybox", "--install", "-s", "/usr/bin"], check=True)
    return root
