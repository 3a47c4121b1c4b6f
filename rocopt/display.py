"""Results as HTML tables, which a notebook shows in place of their text."""

import html
from collections.abc import Iterable, Sequence


def html_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> str:
    """Everything given stays plain text. The last cell of a short row spans the other columns."""

    def line(row: Sequence[str], tag: str) -> str:
        spans = [*[1] * (len(row) - 1), max(len(header) - len(row), 0) + 1]
        cells = (
            f'<{tag} colspan="{span}" style="text-align:left">{html.escape(cell)}</{tag}>'
            for cell, span in zip(row, spans, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line(header, 'th')}</thead>" if header else ""
    body = "".join(line(row, "td") for row in rows if row)
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes keep a notebook from typesetting the text between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{html.escape(title)}'
        f"</caption>{head}<tbody>{body}</tbody></table>{below}</div>"
    )


def estimate(value: float, interval: Sequence[float], form: str = ".4g") -> str:
    """A value, and its interval in brackets."""
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"
