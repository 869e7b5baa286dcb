"""Open-book P@1 for subjects that were held out of training: with cues, with distractors, and after an edit.

The untrained model is scored with the answer-length filter.
"""

import random
from dataclasses import replace

from common import DISTILROBERTA, OPEN_BOOK, Benchmark, print_header, print_row, read_record

from modeling_kehrl import KnowledgeGraph
from modeling_kehrl.data.lama import Fact, Probes, read_probes
from modeling_kehrl.reporting.summary import describe_data

MINUTES = 12


def remove_cues(probes: Probes, graph: KnowledgeGraph) -> Probes:
    def remove_cue(fact: Fact) -> Fact:
        return fact._replace(subject=graph.entity_name(graph.find_entity(fact.subject_id)))

    return Probes([replace(relation, facts=list(map(remove_cue, relation.facts))) for relation in probes.relations], [])


def edit_facts(probes: Probes, graph: KnowledgeGraph) -> tuple[Probes, KnowledgeGraph]:
    """Each fact gets another of its relation's answers, sampled uniformly, in the probes and in the graph."""
    rng, relations, changes = random.Random(0), [], []
    relation_indices = {graph.relation_id(index): index for index in range(graph.num_relations)}
    for relation in probes.relations:
        triple_indices = [
            graph.find_triples(graph.find_entity(f.subject_id), relation_indices[relation.name]) for f in relation.facts
        ]
        ids = {
            graph.entity_name(tail): graph.entity_id(tail)
            for indices in triple_indices
            for tail in graph.triples[indices, 2]
        }
        answers = sorted(ids.keys() & {fact.answer for fact in relation.facts})
        facts = [f._replace(answer=rng.choice([a for a in answers if a != f.answer])) for f in relation.facts]
        changes += [(fact.subject_id, relation.name, ids[fact.answer]) for fact in facts]
        relations.append(replace(relation, facts=facts))
    return Probes(relations, []), graph.edit(change=changes)


def main() -> None:
    benchmark = Benchmark(__doc__, MINUTES)
    trained = benchmark.train_on_wiki("default")
    print(f"{read_record(trained)['steps']} steps", *describe_data(read_record(trained)), sep="\n")
    graph, cued = (KnowledgeGraph.load(benchmark.open_book / name) for name in ("graph", "cued/graph"))
    probe_sets = {
        name: (benchmark.open_book / facts, KnowledgeGraph.load(benchmark.open_book / source))
        for name, (facts, source) in OPEN_BOOK.items()
    }
    probe_sets["Cue removed"] = remove_cues(read_probes(benchmark.open_book / "cued"), cued), cued
    probe_sets["Edited"] = edit_facts(read_probes(benchmark.open_book), graph)
    probe_sets["Closed-book"] = benchmark.open_book, None
    print_header("Probes", "Facts", "Majority baseline", "Untrained", "Trained", "Triples a query")
    for name, (facts, source) in probe_sets.items():
        before, after = (benchmark.score(directory, facts, source) for directory in (DISTILROBERTA, trained))
        print_row(name, after.facts, after.majority, before.p_at_1, after.p_at_1, f"{after.triples_per_query:.2f}")


if __name__ == "__main__":
    main()
