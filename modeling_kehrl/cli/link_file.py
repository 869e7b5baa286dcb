"""`kehrl link --input`: annotates a corpus of any size as JSON Lines, and scores it if it has gold ids."""

import argparse
import json
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import tee
from pathlib import Path
from typing import IO

from tqdm.auto import tqdm

from ..data.corpus import read_corpus_records
from ..data.link_records import read_link_records
from ..evaluation.linking import SCORE_NAMES, LinkCounts
from ..graph import KnowledgeGraph
from ..inference.linking.linker import EntityLinker
from ..utils.errors import InputError


@contextmanager
def _open_output(path: Path | None) -> Iterator[IO[str]]:
    """Replaces a regular file only after the last row, so that an error leaves it as it was."""
    if path is None:
        yield sys.stdout
        return
    is_special = path.exists() and not path.is_file()
    target = path if is_special else (path := path.resolve()).with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("w", encoding="utf-8") as file:
            yield file
        if not is_special:
            target.replace(path)
    finally:
        if not is_special:
            target.unlink(missing_ok=True)


def link_file(args: argparse.Namespace, graph: KnowledgeGraph | None) -> None:
    source = read_corpus_records(args.input, args.text_column)
    if args.output and args.output.resolve() == Path(args.input).resolve():
        raise InputError(f"--output would replace --input, {args.input}: choose another file")
    linker, counts, summary = EntityLinker(graph, args.model), LinkCounts(), {"texts": 0, "links": 0}
    records, pending = tee(read_link_records(linker.graph, source, args.text_column))
    results = linker.link_rows((r.text, None if args.ignore_links else r.spans) for r in pending)
    with _open_output(args.output) as file:
        for record, mentions in tqdm(zip(records, results, strict=True), "Linking", unit=" texts"):
            row = {"text": record.text, "entities": [*map(linker.describe_mention, mentions)]}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
            summary["texts"] += 1
            summary["links"] += sum(bool(mention.entities) for mention in mentions)
            if not args.ignore_links:
                counts.add_text((mention for mention in mentions if mention[:2] in record.gold), record.gold)
            elif record.gold or record.spans == []:
                counts.add_text(mentions, record.gold)
    scores = counts.compute_scores() if counts.gold_spans else {}
    if args.json:
        print(json.dumps(summary | scores))
        return
    report = f"{summary['links']:,} links in {summary['texts']:,} texts"
    if scores:
        values = ", ".join(f"{name} {100 * scores[name]:.1f}" for name in SCORE_NAMES).replace("f1", "F1")
        report += f"\n{scores['mentions']:,} gold mentions: {values}"
    print(report, file=sys.stdout if args.output else sys.stderr)
