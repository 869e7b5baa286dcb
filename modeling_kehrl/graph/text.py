"""Normalizes names and texts to one form, with composed accents (NFC) and single spaces."""

import html
import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np
import regex

MAX_NAME_LENGTH = 200  # characters that are linked or read; a longer value is truncated

# Scripts that are written without spaces have a boundary after every character.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_TOKEN = regex.compile(rf" *(?:[[\p{{L}}\p{{N}}\p{{M}}_]--[{UNSPACED_SCRIPTS}]]+|[^ ]\p{{M}}*)", regex.V1)
_LATIN_TOKEN = re.compile(r" *(?:[0-9A-Z_a-zªµºÀ-ÖØ-öø-ɏ]+|[^ ])")  # equivalent on Latin text, and four times as fast
_NON_LATIN = re.compile("[^\0-±´-¸º»¿-ɏ‐-‧]")
_OTHER_SPACE = re.compile(r"[^\S ]|[\0\ud800-\udfff]")
_RUN = re.compile(r" +|[^ ]+")
_GRAPHEME = regex.compile(r"\X")
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z])(?<!\b.)[A-Z](?=[a-z])")
_TAGS = "a|b|i|u|p|em|strong|span|sup|sub|small|big|font|div|ref|nowiki|li|ul"
_PAIRED_TAG = re.compile(rf"<({_TAGS})(?: [^<>]*)?>([^<>]*)</\1>", re.IGNORECASE)
_LINE_BREAK, _CHARACTER_ENTITY = re.compile(r"<br ?/?>", re.IGNORECASE), re.compile(r"&#?\w+;")
_WIKI_LINK = re.compile(r"\[\[(?:[^\[\]|]*\|)?([^\[\]]*)\]\]")
_WORDNET_SENSE = re.compile(r"__(.+)_\d+")


def normalize_name(name: str) -> str:
    """Returns the form in which a name is stored.

    >>> normalize_name("  Tim   Cook ")
    'Tim Cook'
    """
    return unicodedata.normalize("NFC", " ".join(name.split()))


def encode_code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)


def split_tokens(text: str) -> list[str]:
    """Splits `text` into words, punctuation marks and unspaced characters, each with the spaces before it."""
    return (_LATIN_TOKEN if text.isascii() or not _NON_LATIN.search(text) else _TOKEN).findall(text)


def truncate_name(name: str) -> str:
    return name[:MAX_NAME_LENGTH].rstrip()


def normalize_with_offsets(text: str) -> tuple[str, Sequence[int]]:
    """Normalizes `text` like a name. Also returns the original offset of each character, and of the end.

    >>> normalize_with_offsets("a  b")
    ('a b', [0, 1, 3, 4])
    """
    if not text.isprintable():
        text = _OTHER_SPACE.sub(" ", text)
    if "  " not in text and unicodedata.is_normalized("NFC", text):
        return text, range(len(text) + 1)
    parts: list[str] = []
    offsets: list[int] = []
    for run in _RUN.finditer(text):
        if unicodedata.is_normalized("NFC", run[0]):
            parts.append(" " if run[0][0] == " " else run[0])
            offsets += range(run.start(), run.start() + len(parts[-1]))
            continue
        for grapheme in _GRAPHEME.finditer(text, *run.span()):
            parts.append(unicodedata.normalize("NFC", grapheme[0]))
            offsets += [grapheme.start()] * len(parts[-1])
    return "".join(parts), [*offsets, len(text)]


def format_relation(relation: str) -> str:
    """Converts a relation's label to space-separated words. A label that has spaces is unchanged.

    >>> [format_relation(label) for label in ("place_of_birth", "placeOfBirth", "/people/person/place_of_birth", "pH")]
    ['place of birth', 'place of birth', 'place of birth', 'pH']
    """
    if " " in relation:
        return relation
    if relation.startswith(("/", "http:", "https:")):
        relation = derive_name(relation).replace(" ", "_")
    words = _CAMEL_BOUNDARY.sub(lambda match: " " + match[0].lower(), relation)
    return normalize_name(words.replace("_", " ")) or relation


def derive_name(identifier: str) -> str:
    """Derives a name from an IRI or id that has no label.

    >>> [derive_name(i) for i in ("http://x.org/page/Caf%C3%A9_Noir#id", "http://x.org/ns#Thing", "__toy_dog_1")]
    ['Café Noir', 'Thing', 'toy dog']
    """
    if sense := _WORDNET_SENSE.fullmatch(identifier):
        identifier = sense[1]
    elif identifier.startswith("/") or ":/" in identifier:
        parts = [part for part in re.split("[/#]", identifier) if part not in ("", "id", "this", "me")]
        identifier = unquote(parts[-1]) if parts else identifier
    return normalize_name(identifier.replace("_", " ")) or identifier


def strip_markup(value: str) -> str:
    """Removes HTML text tags, wiki links and character entities from an infobox value. Other brackets are kept.

    >>> strip_markup("<a><b>R&amp;D</b></a> in [[Paris (city)|Paris]], List<T>")
    'R&D in Paris, List<T>'
    """
    if "<" not in value and "&" not in value and "[[" not in value:
        return value
    text = _LINE_BREAK.sub(" ", value)
    for _ in range(4):  # levels of nesting
        text = _PAIRED_TAG.sub(lambda tag: "" if tag[1].lower() == "ref" else tag[2], text)
    text = _CHARACTER_ENTITY.sub(lambda entity: html.unescape(entity[0]), _WIKI_LINK.sub(r"\1", text))
    return text if text.strip() else value
