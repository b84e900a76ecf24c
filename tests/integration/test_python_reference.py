"""docs/python-reference.md describes exactly what the Python package offers.

The package is parsed rather than imported, because gdrclient.torch needs PyTorch.
"""

import ast
import re

import gdrclient
from gdrclient.dtypes import DTYPES
from support import SOURCE
from support.python import PACKAGE, framework_definitions

PAGE = (SOURCE / "docs/python-reference.md").read_text()
SECTIONS = dict(re.findall(r"^##+ ([^\n]*)\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text()
    for path in (PACKAGE / "gdrclient").rglob("*.py")
}


def is_public(name):
    return not name.startswith("_")


def describe_function(title, node):
    """Returns the heading that a function must have, and the names that its text must explain."""
    node.args.args = [argument for argument in node.args.args if argument.arg != "self"]
    arguments = node.args.args + node.args.kwonlyargs
    for argument in arguments:
        argument.annotation = None
    signature = ast.unparse(node.args).replace("'", '"')
    return f"`{title}({signature})`", {argument.arg for argument in arguments}


def describe_class(title, node):
    heading, names = f"`{title}`", set()
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            names.add(member.target.id)
        elif not isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef)):
            continue
        elif member.name == "__init__":
            heading, arguments = describe_function(title, member)
            names |= arguments
        elif "property" in map(ast.unparse, member.decorator_list):
            names.add(member.name)
        elif is_public(member.name):
            yield describe_function(f"{title}.{member.name}", member)
    yield heading, set(filter(is_public, names))


def public_definitions():
    for name in gdrclient.__all__:
        item = getattr(gdrclient, name)
        if callable(item):
            module = ast.parse(SOURCES[item.__module__])
            yield name, next(node for node in module.body if getattr(node, "name", "") == name)
        else:
            yield name, None
    yield from framework_definitions()


def expected_sections():
    for title, node in public_definitions():
        if node is None:
            yield f"`{title}`", set()
        elif isinstance(node, ast.ClassDef):
            yield from describe_class(title, node)
        else:
            yield describe_function(title, node)


def first_column(section):
    return set(re.findall(r"^\| `([\w-]+)", section, re.M))


def test_the_headings_are_the_public_names_with_their_signatures():
    assert {heading for heading in SECTIONS if heading[0] == "`"} == set(dict(expected_sections()))


def test_each_section_explains_its_arguments_and_attributes():
    for heading, names in expected_sections():
        assert names <= set(re.findall(r"`(\w+)`", SECTIONS[heading])), heading
        if "| Attribute |" in SECTIONS[heading]:
            assert first_column(SECTIONS[heading]) == names, heading


def test_the_error_codes_exist_and_the_package_s_own_are_listed():
    library = set(re.findall(r'\{"([a-z-]+)", ', (SOURCE / "common/error.c").read_text()))
    package = set(re.findall(r'errno\.E\w+,\s+"([a-z-]+)"', "".join(SOURCES.values())))
    (section,) = (text for heading, text in SECTIONS.items() if heading.startswith("`Error("))
    assert first_column(section) == package - library
    assert set(re.findall(r"`([a-z]+(?:-[a-z]+)+)`", PAGE)) <= library | package


def test_the_dtypes_are_listed_with_their_protocols():
    rows = re.findall(r"^\| (`.*`) \| (Yes|No) \| (Yes|No) \|", SECTIONS["Dtypes"], re.M)
    listed = {
        name.strip("`"): (dlpack == "Yes", cuda_array == "Yes")
        for names, dlpack, cuda_array in rows
        for name in names.split(", ")
    }
    assert listed == {
        name: (dtype.dlpack_code is not None, dtype.numpy_kind is not None)
        for name, dtype in DTYPES.items()
    }


def test_the_command_s_options_are_listed():
    options = set(re.findall(r'add_argument\(\s*"(--[a-z-]+)"', SOURCES["gdrclient.__main__"]))
    assert first_column(SECTIONS["The command line"]) == options
