"""The manual is complete, its links work once it is installed, and its examples are true."""

import re
import shlex
import subprocess
import textwrap

import pytest

from support import (
    BUILD,
    IS_SANITIZED,
    SOURCE,
    cannot_run,
    clean_environment,
    code_blocks,
    need_programs,
)
from support.programs import gdrctl
from support.surface import command_line

COMPLETION = "/usr/share/bash-completion/bash_completion"


def page(name):
    need_programs("man")
    if not (BUILD / "man" / name).exists():
        cannot_run("the build had no scdoc")
    command = ["man", "--warnings", "--no-hyphenation", "--local-file", BUILD / "man" / name]
    env = clean_environment(MANWIDTH=200, LC_ALL="C")
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def test_the_pages_have_every_command_and_option_and_no_other():
    for program, name in (("gdrctl", "gdrctl.1"), ("gdrd", "gdrd.8")):
        text = page(name)
        words = {line.split()[-1] for line in command_line() if line.split()[0] == program}
        options = {word for word in words if word.startswith("--")}
        assert set(re.findall(r"--[a-z][a-z-]+", text)) == options
        assert words - options <= set(re.findall(r"^ {7}([a-z]+)", text, re.M))


@pytest.mark.parametrize(
    ("name", "source", "pattern"),
    [
        ("libgdrclient.3", "client/lib/include/gdrclient.h", r"gdrclient_\w+\("),
        ("gdrd.conf.5", "systemd/gdrd.conf", r"(?<=\n#)\w+ = .*"),
    ],
)
def test_the_made_pages_lose_nothing(name, source, pattern):
    text, wanted = page(name), re.findall(pattern, (SOURCE / source).read_text())
    assert wanted and [item for item in wanted if item not in text] == []


def test_each_command_s_help_has_an_example_that_it_accepts():
    for command in re.findall(r"^  ([a-z]+) ", gdrctl("--help").text, re.M):
        text = gdrctl(command, "--help").text
        example = re.search(rf"^Example: .*gdrctl {command}\b(.*?)( -- |$)", text, re.M)
        taken = {"--json", *re.findall(r"^  (--[a-z-]+)", text, re.M)}
        assert set(re.findall(r"--[a-z-]+", example[1])) <= taken


def anchors(file):
    """Returns the anchors that GitHub makes of a page's headings."""
    titles = re.findall(r"^#+ (.*)", without_code(file), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def without_code(file):
    return re.sub(r"^```.*?^```", "", file.read_text(), flags=re.M | re.S)


def broken_links(manual):
    """Returns the relative links that lead nowhere, or out of the manual's folder."""
    broken = []
    for file in manual.rglob("*.md"):
        for link in re.findall(r"\]\((?!https?:)([^)]*)\)", without_code(file)):
            path, _, anchor = link.partition("#")
            target = (file.parent / path if path else file).resolve()
            is_there = target.exists() and target.is_relative_to(manual.resolve())
            if not is_there or (anchor and anchor not in anchors(target)):
                broken.append(f"{file.relative_to(manual)}: {link}")
    return broken


def compress_as_debian_does(manual):
    """dh_compress renames each file that its -X options do not match, once it exceeds 4 KiB.

    Any file may grow to that size, so this renames the small ones too.
    """
    rules = (SOURCE / "packaging/deb/debian/rules").read_text()
    spared = re.findall(r"-X(\S+)", re.search(r"^\tdh_compress.*", rules, re.M)[0])
    for file in list(manual.rglob("*")):
        if file.is_file() and not any(part in str(file) for part in spared):
            file.rename(f"{file}.gz")


def test_every_link_works_in_the_installed_manual(installed):
    manual = installed / "share/doc/gdrd"
    patterns = ["*.md", "docs/*.md", "client/gdrctl/logs/knowledge/*.md"]
    pages = {path.relative_to(SOURCE) for pattern in patterns for path in SOURCE.glob(pattern)}
    assert broken_links(manual) == []
    compress_as_debian_does(manual)
    assert broken_links(manual) == []
    assert {path.relative_to(manual) for path in manual.rglob("*.md")} == pages


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (SOURCE / "README.md").read_text()))
    assert linked == {path.name for path in SOURCE.glob("docs/*.md")}


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitized build is not for installing")
@pytest.mark.parametrize("memory", ["GPU", "host"])
def test_the_c_example_runs_as_the_page_shows_it(installed, folder, daemon, driver, memory):
    (program,), (commands,), (shown,) = (
        code_blocks("docs/library.md", language) for language in ("c", "sh", "text")
    )
    (folder / "hello.c").write_text(program)
    libraries = next(installed.rglob("libgdrclient.so")).parent
    env = clean_environment(
        **daemon.env,
        **driver.environment(),
        CUDA_VISIBLE_DEVICES="0" if memory == "GPU" else "",
        PKG_CONFIG_PATH=libraries / "pkgconfig",
        PKG_CONFIG_SYSROOT_DIR=folder / "stage",
    )
    env["PATH"] = f"{installed}/bin:{env['PATH']}"
    env["LD_LIBRARY_PATH"] = f"{libraries}:{env['LD_LIBRARY_PATH']}"
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, shown.replace("GPU", memory), "")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("gdrctl sn", ["snapshot"]),
        ("gdrctl --socket x do", ["doctor"]),
        ("gdrctl get --co", ["--copy"]),
        ("gdrctl get --ro", []),
        ("gdrctl doctor --ro", ["--root"]),
        ("gdrctl doctor --fail-on w", ["warning"]),
        ("gdrctl env --gpu x n", ["nccl", "nvshmem"]),
        ("gdrctl get --wait 3 w", ["weights"]),
        ("gdrctl get --wait ", []),
        ("gdrctl get --wait=3 w", ["weights"]),
        ("gdrctl --root=x do", ["doctor"]),
        ("gdrctl doctor --fail-on=w", ["warning"]),
        ("gdrctl get weights ", []),
        ("gdrctl share --n", ["--nccl"]),
        ("gdrctl env s", ["share"]),
    ],
)
def test_completion(daemon, line, offered):
    daemon.gdrctl("put", "weights", "-", "--host")
    words = line.replace("=", " = ").split(" ")
    script = f"""
        . {COMPLETION} || exit 77
        . {SOURCE}/client/gdrctl/completion.bash
        COMP_LINE='{line}' COMP_POINT={len(line)} COMP_CWORD={len(words) - 1}
        COMP_WORDS=({shlex.join(words)}) PATH={BUILD}:$PATH
        _gdrctl
        echo "${{COMPREPLY[@]}}"
    """
    env = clean_environment(**daemon.env)
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    if done.returncode == 77:
        cannot_run("bash-completion is not installed")
    assert (done.stdout.split(), done.stderr) == (offered, "")


def test_the_readme_shows_what_status_prints(folder):
    subprocess.run([SOURCE / "packaging/example/write-node", folder / "node"], check=True)
    printed = gdrctl("--root", folder / "node", "status", status=1).text
    shown = re.search(r"^    Node .*?\n(?=\S)", (SOURCE / "README.md").read_text(), re.M | re.S)[0]
    assert textwrap.dedent(shown).strip() == re.sub(r"(?m)^GPU[3-7] .*\n", "", printed).strip()
