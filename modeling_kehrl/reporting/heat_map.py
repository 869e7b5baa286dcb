"""Prints an `Explanation` to the terminal, colored by keep probability."""

from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from .terminal import console, escape_control_characters, print_lines

if TYPE_CHECKING:
    from ..inference.explain import Explanation

_MAX_TRIPLES_PER_MENTION = 8
_BAR_WIDTH = 10  # characters


def _get_color_style(probability: float) -> str:
    """Interpolates the background from gray at 0 to green at 1."""
    channels = (str(round(235 + probability * (green - 235))) for green in (70, 200, 100))
    return f"black on rgb({','.join(channels)})"


def _add_row(table: Table, label: str, style: str, probability: float, action: str) -> None:
    """The bar shows `probability` on terminals without color."""
    bar = f"{probability:.2f} {'█' * round(_BAR_WIDTH * probability):<{_BAR_WIDTH}}"
    table.add_row(Text(escape_control_characters(label), style), Text(bar, _get_color_style(probability)), action)


def print_explanation(explanation: "Explanation") -> None:
    segments = (
        (escape_control_characters(text), _get_color_style(mention.probability) if mention else "")
        for text, mention in explanation.split_at_mentions()
    )
    console.print(Text.assemble(*segments, f"  ({'open' if explanation.open_book else 'closed'}-book)"))
    for mask in sorted({prediction.mask for prediction in explanation.predictions}):
        tokens = (f"{p.token} {p.score:.2f}" for p in explanation.predictions if p.mask == mask)
        print_lines(f"  Mask {mask + 1}: {', '.join(tokens)}")
    if not explanation.open_book:
        return
    table = Table("Mention, and its triples", "Keep probability", "Action")
    for mention in explanation.mentions:
        _add_row(table, mention.text, "bold", mention.probability, "kept" if mention.kept else "dropped")
        triples = mention.triples[:_MAX_TRIPLES_PER_MENTION] if mention.kept else []
        for triple in triples:
            style, action = ("", "kept") if triple.kept else ("dim", "rejected")
            _add_row(table, f"  {triple.head} | {triple.relation} | {triple.tail}", style, triple.probability, action)
        if omitted_count := len(mention.triples) - len(triples):
            table.add_row(f"  {omitted_count} {'more' if triples else 'in total'}", "", "rejected", style="dim")
    console.print(table if explanation.mentions else "  The graph has no triple for any name in the text.")
