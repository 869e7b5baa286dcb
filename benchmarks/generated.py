"""A graph with the shape of Wikidata5M, and sentences about it, both generated from a seed."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import wordfreq
from pyarrow import csv

ENTITIES, TRIPLES, RELATIONS = 4_600_000, 20_600_000, 822
_SYLLABLES = ["".join(letters) for letters in product("bdfghklmnprstv", "aeiou", ("", "n", "r"))]


def _sample_zipf(random: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Samples integers below `size`, whose frequency falls with their rank."""
    return (size ** random.random(count)).astype(np.int64) - 1


def _format_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _write_tsv(path: Path, *columns: pa.Array) -> None:
    table = pa.table(columns, names=[*map(str, range(len(columns)))])
    csv.write_csv(table, path, csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none"))


def write_synthetic_data(directory: Path, fraction: float, sentences: Iterable[int]) -> None:
    """Writes `graph/` at this `fraction` of the full size, and `corpus-N.txt` for each number of sentences.

    Each entity has a label and an alias, and one label in ten is shared. Most tails are hubs. A sentence is twenty
    English words, the head and tail of one triple, and a third entity.
    """
    random, entities, triples = np.random.default_rng(0), round(ENTITIES * fraction), round(TRIPLES * fraction)
    words = pa.array(["".join(parts).title() for parts in random.choice(_SYLLABLES, (200_000, 3))])

    def sample_names() -> pa.Array:
        return pc.binary_join_element_wise(*map(words.take, random.integers(len(words), size=(2, entities))), " ")

    shared = np.where(random.random(entities) < 0.1, random.integers(entities // 50, size=entities), -1)
    labels, ids = (
        sample_names().take(np.where(shared < 0, np.arange(entities), shared)),
        _format_ids("Q", np.arange(entities)),
    )
    heads, relations = random.integers(entities, size=triples), _sample_zipf(random, RELATIONS, triples)
    hubs = random.permutation(entities)[_sample_zipf(random, entities, triples)]
    tails = np.where(random.random(triples) < 0.7, hubs, random.integers(entities, size=triples))
    english = pa.array([word for word in wordfreq.top_n_list("en", 20_000) if word.isalpha()])
    (graph := directory / "graph").mkdir(parents=True, exist_ok=True)
    _write_tsv(graph / "entities.tsv", ids, labels, sample_names())
    _write_tsv(graph / "relations.tsv", _format_ids("P", np.arange(RELATIONS)), english[500 : 500 + RELATIONS])
    _write_tsv(graph / "triples.tsv", ids.take(heads), _format_ids("P", relations), ids.take(tails))
    for count in sentences:
        triple_indices, parts = random.integers(triples, size=count), []
        for entity_indices in (
            heads[triple_indices],
            tails[triple_indices],
            random.integers(entities, size=count),
            None,
        ):
            parts += [english.take(_sample_zipf(random, len(english), count)) for _ in range(5)]
            parts += [] if entity_indices is None else [labels.take(entity_indices)]
        _write_tsv(directory / f"corpus-{count}.txt", pc.binary_join_element_wise(*parts, " "))
