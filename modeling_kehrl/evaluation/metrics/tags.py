"""Converts between sequence tags and spans."""

from collections.abc import Sequence


def extract_tag_spans(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Returns each span's label, start and exclusive end, as conlleval reads IOB1, IOB2 and BIOES.

    >>> extract_tag_spans(["I-PER", "I-PER", "B-PER", "O", "I-LOC", "I-ORG"])
    [('PER', 0, 2), ('PER', 2, 3), ('LOC', 4, 5), ('ORG', 5, 6)]
    """
    spans: list[tuple[str, int, int]] = []
    for index, tag in enumerate(tags):
        previous = tags[index - 1] if index else "O"
        if tag[0] in "IMEL" and previous[0] in "BIM" and previous[2:] == tag[2:]:
            spans[-1] = (*spans[-1][:2], index + 1)
        elif tag != "O":
            spans.append((tag[2:], index, index + 1))
    return spans


def convert_to_iob2(tags: Sequence[str]) -> list[str]:
    result = ["O"] * len(tags)
    for label, first, last in extract_tag_spans(tags):
        result[first:last] = [f"B-{label}", *[f"I-{label}"] * (last - first - 1)]
    return result
