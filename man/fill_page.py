#!/usr/bin/env python3
"""fill_page.py PAGE [FILE]: prints a page for scdoc, with gdrd.conf or gdrclient.h at @BODY@."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def escape(text: str) -> str:
    return re.sub(r"([\\*_])", r"\\\1", text)


def prose(text: str, indent: str = "") -> str:
    words = escape(" ".join(text.split()))
    return indent + re.sub(r"`(.*?)`", r"_\1_", words) + "\n"


def describe_configuration(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n")[1:]:
        comment = " ".join(re.findall(r"^# (.*)", paragraph, re.M))
        settings = re.findall(r"^#(\w+) = (.*)", paragraph, re.M)
        if paragraph.startswith("## "):
            yield paragraph.splitlines()[0] + "\n"
            yield prose(comment)
        else:
            yield "++\n".join(f"*{key}* = {escape(value)}" for key, value in settings)
            yield prose(comment, "\t") if comment else ""


def describe_header(text: str) -> Iterator[str]:
    """A comment describes what follows it, and one before a blank line is a heading."""
    introduction = text[len("/*") : text.index("*/")]
    for paragraph in re.sub(r"(?m)^ \*", "", introduction).split("\n\n")[1:]:
        yield prose(paragraph)
    body = text[text.index("typedef") : text.rindex("#ifdef __cplusplus")]
    for comment, code in re.findall(r"(?ms)^/\*(.*?)\*/\n(.*?)(?=^/\*|\Z)", body):
        comment = re.sub(r"(?m)^ \*", "", comment).strip()
        is_heading = code.startswith("\n")
        if is_heading:
            heading, _, comment = comment.partition(".")
            yield f"## {heading}\n"
        if comment:
            yield prose(comment)
        if code.strip():
            yield "```\n" + code.strip() + "\n```\n"


def main() -> None:
    page, *described = map(Path, sys.argv[1:])
    text = page.read_text()
    for file in described:
        describe = describe_header if file.suffix == ".h" else describe_configuration
        text = text.replace("@BODY@\n", "\n".join(describe(file.read_text())))
    sys.stdout.write(text)


if __name__ == "__main__":
    main()
