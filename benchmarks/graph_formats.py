"""The CPU time and peak memory of compiling one generated graph from TSV, PrimeKG's layout and RDF/XML.

Each format is compiled in a new process. Memory is read from Linux's /proc.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import numpy as np
from scale import read_memory_mb

from modeling_kehrl import KnowledgeGraph

EDGES_PER_ENTITY, RELATION_COUNT = 20, 30
PRIMEKG_HEADER = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source\n"
RDF_HEADER = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
    'xmlns:rdfs="http://www.w3.org/2000/01/rdf-schema#" xmlns:ex="http://example.org/terms/">\n'
)


def write_graph(path: Path, entity_count: int) -> None:
    """Writes the same graph in the format of the suffix of `path`."""
    rng, names = np.random.default_rng(0), [f"Entity {index:x}" for index in range(entity_count)]
    nodes = [f"{index},{index + 9000},gene/protein,{name},NCBI" for index, name in enumerate(names)]
    with path.open("w", encoding="utf-8") as file:
        file.write({".csv": PRIMEKG_HEADER, ".rdf": RDF_HEADER}.get(path.suffix, ""))
        for head, name in enumerate(names):
            edges = rng.integers((RELATION_COUNT, entity_count), size=(EDGES_PER_ENTITY, 2)).tolist()
            if path.suffix == ".tsv":
                file.writelines(f"{name}\trelation_{relation}\t{names[tail]}\n" for relation, tail in edges)
            elif path.suffix == ".csv":
                file.writelines(f"protein_protein,relation_{r},{nodes[head]},{nodes[tail]}\n" for r, tail in edges)
            else:
                file.write(f'<rdf:Description rdf:about="http://example.org/id/{head}"><rdfs:label>{name}</rdfs:label>')
                file.writelines(f'<ex:relation_{r} rdf:resource="http://example.org/id/{t}"/>\n' for r, t in edges)
                file.write("</rdf:Description>\n")
        file.write("</rdf:RDF>\n" if path.suffix == ".rdf" else "")


def measure_compilation(path: Path) -> tuple[float, int, int]:
    start = process_time()
    graph = KnowledgeGraph.load(path)
    return process_time() - start, read_memory_mb("VmHWM"), graph.num_triples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=5_000_000)
    entity_count, results = parser.parse_args().edges // EDGES_PER_ENTITY, []
    print("| Format | Triples | CPU time, s | Ratio | Peak memory, MB | Ratio |\n|---|---|---|---|---|---|")
    for name, file_name in {"TSV": "g.tsv", "PrimeKG": "g.csv", "RDF/XML": "g.rdf"}.items():
        with tempfile.TemporaryDirectory() as directory:
            os.environ["KEHRL_CACHE"] = directory
            write_graph(path := Path(directory, file_name), entity_count)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results.append(pool.submit(measure_compilation, path).result())
        (tsv_seconds, tsv_memory, _), (seconds, memory, triple_count) = results[0], results[-1]
        ratios = seconds / tsv_seconds, memory / tsv_memory
        print(
            f"| {name} | {triple_count:,} | {seconds:.1f} | {ratios[0]:.2f} | {memory} | {ratios[1]:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
