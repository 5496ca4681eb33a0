"""Two-column tables, as text and as HTML."""

import html


def format_table(rows: dict[str, str]) -> str:
    return "\n".join(f"  {label:<14}{text}" for label, text in rows.items())


def format_html_table(title: str, rows: dict[str, str]) -> str:
    cell = '<td style="text-align:left">{}</td>'.format
    body = "".join(f"<tr>{cell(label)}{cell(_escape(text))}</tr>" for label, text in rows.items())
    return f"<b>{_escape(title)}</b><table>{body}</table>"


def _escape(text: str) -> str:
    """Outside a code element, Jupyter's MathJax would typeset text between dollar signs."""
    return f"<code>{html.escape(text)}</code>" if "$" in text or "\\" in text else html.escape(text)
