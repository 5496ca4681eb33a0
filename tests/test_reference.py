"""The API reference, and the docstrings that it is generated from."""

import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("annotationlib", reason="The generator needs Python 3.14.")
generator = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "docs/generate_api.py"))


def list_public_objects():
    for entries in generator.list_entries().values():
        for name, value in entries.items():
            yield name, value
            if inspect.isclass(value):
                for member_name, member in generator.list_members(value).items():
                    yield f"{name}.{member_name}", member


def test_committed_page_is_current():
    assert generator.PAGE.read_text("utf-8") == generator.format_page(), "Run `make api`."


def test_public_callables_document_each_parameter():
    objects, problems = dict(list_public_objects()), {}
    assert {"regression", "Posterior.mean", "Batch.table", "kernels.classify"} <= set(objects)
    for name, value in objects.items():
        sections, signature = generator.parse_docstring(value), generator.get_signature(value)
        if not sections[""]:
            problems[name] = "no docstring"
        elif signature:
            items = sections.get("Args") or sections.get("Attributes", {})
            documented = set(re.findall(r"\w+", " ".join(items)))
            if mismatched := documented ^ set(signature.parameters):
                problems[name] = f"undocumented or unknown parameters: {sorted(mismatched)}"
    assert not problems, "\n".join(f"{name}: {problem}" for name, problem in problems.items())
