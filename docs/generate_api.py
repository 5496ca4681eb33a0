"""Generate docs/api.md from the signatures and Google-style docstrings of the public API."""

import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from annotationlib import Format, get_annotations

import jaxlevel
from jaxlevel import kernels
from jaxlevel.posterior import RandomFunction

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`make api` generates this page from the docstrings. [Which model](models.md) is an overview."""

# Classes in these packages list every member without a leading underscore, except INTERNAL_MEMBERS.
RESULT_PACKAGES = ("jaxlevel.api.", "jaxlevel.results.")
INTERNAL_MEMBERS = re.compile(
    r"(evaluate|tree|require|format)(_.*)?|.*draw_(settings|coefficients)"
    r"|of|trend|threshold|title|noise_varies|to_dict"
)
# Other classes, such as bases, priors and the kernels' functions, list only these members.
PUBLIC_MEMBERS = re.compile(r"of|on|mean|sd|deviations|derivative|measure")
PROPERTY_TYPES = (property, functools.cached_property)


def is_exported(cls: type) -> bool:
    return cls.__name__ in jaxlevel.__all__ + kernels.__all__


def list_members(cls: type) -> dict[str, object]:
    """Return the public methods and properties, without those inherited from an exported class."""
    members = {}
    for base in cls.__mro__:
        if not base.__module__.startswith("jaxlevel") or (is_exported(base) and base is not cls):
            break
        for name, member in vars(base).items():
            is_method = callable(member) or isinstance(member, (classmethod, *PROPERTY_TYPES))
            if cls.__module__.startswith(RESULT_PACKAGES):
                is_public = not name.startswith("_") and not INTERNAL_MEMBERS.fullmatch(name)
            else:
                is_public = PUBLIC_MEMBERS.fullmatch(name) and (name != "of" or is_exported(cls))
            if is_method and is_public:
                members.setdefault(name, getattr(cls, name))
                if cls.__module__.startswith("jaxlevel.posterior"):  # the protocol documents these
                    members[name] = getattr(RandomFunction, name, members[name])
    return members


def find_result_classes(value: object) -> Iterator[type]:
    """Yield the jaxlevel classes that `value` returns, or that its documented attributes hold."""
    if inspect.isclass(value):
        for member in list_members(value).values():
            yield from find_result_classes(member)
        owners = value.__mro__ if value.__module__.startswith(RESULT_PACKAGES) else []
        names = parse_docstring(value).get("Attributes", {})
    else:
        getter = getattr(value, "fget", None) or getattr(value, "func", value)
        owners, names = [inspect.unwrap(getter)], ["return"]
    for owner in owners:
        annotations = get_annotations(owner, format=Format.STRING)
        for path in re.findall(r"[\w.]+", " ".join(annotations.get(name, "") for name in names)):
            found = sys.modules[owner.__module__]
            for attribute in path.split("."):
                found = getattr(found, attribute, None)
            if inspect.isclass(found) and found.__module__.startswith("jaxlevel"):
                yield found


def list_entries() -> dict[str, dict[str, object]]:
    """Return the documented functions and classes by name, for each section of the page."""
    top_level, kernel_level = (
        {name: getattr(module, name) for name in module.__all__ if name != "__version__"}
        for module in (jaxlevel, kernels)
    )
    values = [*top_level.values(), *kernel_level.values()]
    exported_count = len(values)
    for value in values:  # a breadth-first search, which appends to `values`
        for cls in find_result_classes(value):
            if not any(inspect.isclass(known) and cls in known.__mro__ for known in values):
                values.append(cls)
    results = sorted(values[exported_count:], key=lambda cls: cls.__name__)
    return {
        "jaxlevel": top_level,
        "Result types": {cls.__name__: cls for cls in results},
        "jaxlevel.kernels": {f"kernels.{name}": value for name, value in kernel_level.items()},
    }


def get_signature(value: object) -> inspect.Signature | None:
    """Return the signature without `self`, or None for what users do not call."""
    if isinstance(value, PROPERTY_TYPES):
        return None
    if inspect.isclass(value):
        is_result = value.__module__.startswith(RESULT_PACKAGES) or "of" in list_members(value)
        if not is_exported(value) or is_result or issubclass(value, Exception):
            return None
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    returned = signature.empty if inspect.isclass(value) else signature.return_annotation
    return signature.replace(parameters=parameters, return_annotation=returned)


def parse_docstring(value: object) -> dict[str, str | dict[str, str]]:
    """Split a docstring by section. The summary has the title "", and list sections are dicts."""
    parts = re.split(r"^([A-Z]\w+):\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    sections = {"": parts[0].strip()}
    for title, body in zip(parts[1::2], parts[2::2], strict=True):
        sections[title] = textwrap.dedent(body).strip()
        if title in ("Args", "Attributes", "Raises"):
            items = re.split(r"^(\S[^:\n]*): ", sections[title], flags=re.MULTILINE)
            sections[title] = dict(zip(items[1::2], items[2::2], strict=True))
    return sections


def wrap_text(text: str, indent: str = "") -> str:
    words = " ".join(text.split())
    return textwrap.fill(words, 100, subsequent_indent=indent, break_on_hyphens=False)


def format_entry(name: str, value: object, depth: int = 3) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class and its members."""
    yield f"{'#' * depth} `{name}`"
    if signature := get_signature(value):
        text = signature.format(max_width=100 - len(name), quote_annotation_strings=False)
        yield f"```py\n{name}{text}\n```"
    for title, body in parse_docstring(value).items():
        if isinstance(body, dict):
            yield f"**{title}**"
            yield "\n".join(wrap_text(f"- `{key}`: {text}", "  ") for key, text in body.items())
        elif body:
            yield wrap_text(f"**{title}:** {body}") if title == "Returns" else body
    if inspect.isclass(value):
        for member_name, member in list_members(value).items():
            yield from format_entry(f"{name}.{member_name}", member, depth + 1)


def format_page() -> str:
    blocks = [INTRODUCTION]
    for title, entries in list_entries().items():
        links = [f"[`{name}`](#{name.replace('.', '').lower()})" for name in entries]
        blocks += [f"## {title}", wrap_text(", ".join(links))]
        for name, value in entries.items():
            blocks += format_entry(name, value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_page(), "utf-8")
