import tiny
from datasets import Dataset

from modeling_kehrl import KehrlConfig, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator

TRIPLES = [("Tim Cook", "employer", "Apple"), ("Tim Cook", "home", "Mobile"), ("Ada Quill", "employer", "Pixar")]


def collate_text(text, copies=1, facts=TRIPLES, **settings):
    settings = {"max_triple_tokens": 40, "question_rate": 1, "swap_rate": 0} | settings
    config = KehrlConfig(text_config=tiny.build_backbone_config(), **settings)
    processor = KehrlProcessor(tiny.get_tokenizer(), KnowledgeGraph.from_triples(facts), config)
    rows = processor.prepare(Dataset.from_dict({"text": [text] * copies}), training=False)
    return KnowledgeMaskingCollator(processor)(list(rows))


def get_triple_texts(batch, mask):
    ids, parts = (batch["knowledge"][f"candidate_{name}"][mask] for name in ("ids", "parts"))
    return {
        tiny.get_tokenizer().decode(token_ids[part_ids > 0]).strip()
        for token_ids, part_ids in zip(ids, parts, strict=True)
    }


def test_a_row_that_states_a_triple_is_asked_for_its_tail_wherever_it_names_it():
    batch = collate_text("Tim Cook runs Apple and loves Apple", namesake_rate=0)
    assert tiny.get_tokenizer().decode(batch["labels"][batch["labels"] != -100]) == " Apple Apple"
    assert get_triple_texts(batch, batch["answers"]) == {"Tim Cook employer Apple."}


def test_a_row_that_states_no_triple_is_masked_as_any_other():
    batch = collate_text("Tim Cook has never been to Pixar", copies=50, entity_mask_rate=0)
    assert (batch["labels"] != -100).any()
    assert not batch["answers"].any()
    assert not batch["knowledge"]["masked_entities"].any()


def test_a_distractor_takes_the_mentions_name_and_is_never_the_answer():
    batch = collate_text("Tim Cook runs Apple", copies=50, namesake_rate=1)
    assert get_triple_texts(batch, batch["knowledge"]["candidate_senses"] > 0) == {"Tim Cook employer Pixar."}
    assert get_triple_texts(batch, batch["answers"]) == {"Tim Cook employer Apple."}


def test_a_practice_rows_cue_is_another_tail_of_the_same_sense_and_never_the_answer():
    facts = [("cook", "is", "Apple"), ("cook", "in", "Apple"), ("cook", "in", "Mobile"), ("other", "is", "Pixar")]
    graph = KnowledgeGraph.from_triples(facts, {"cook": ["Tim Cook"], "other": ["Tim Cook"]})
    settings = {"fact_rows": 0, "practice_rows": 32, "noise_rate": 0, "swap_rate": 0, "namesake_rate": 1}
    processor = KehrlProcessor(
        tiny.get_tokenizer(), graph, KehrlConfig(text_config=tiny.build_backbone_config(), **settings)
    )
    batch = KnowledgeMaskingCollator(processor)(list(processor.prepare(Dataset.from_dict({"text": ["Tim Cook"]})))[1:])
    decode, seen = tiny.get_tokenizer().decode, set()
    for ids, labels, spans in zip(
        batch["input_ids"], batch["labels"], batch["knowledge"]["mention_spans"], strict=True
    ):
        assert decode(ids[slice(*spans[0])]).strip() == "Tim Cook"
        visible = (name for name in ("Apple", "Mobile", "Pixar") if f" {name}" in decode(ids))
        seen.add((decode(labels[labels != -100]).strip(), *visible))
    assert seen == {("Apple", "Mobile"), ("Mobile", "Apple"), ("Pixar",)}


def test_a_swapped_answer_is_in_the_label_and_in_its_triple_and_nowhere_else():
    facts = [("Tim Cook", "employer", "Pqz"), ("Tim Cook", "home", "Mobile"), ("Ada Quill", "employer", "Pzq")]
    plain, swapped = (
        collate_text("Tim Cook runs Pqz and loves Pqz", facts=facts, namesake_rate=0, swap_rate=rate) for rate in (0, 1)
    )
    assert tiny.get_tokenizer().decode(swapped["labels"][swapped["labels"] != -100]) == " Pzq Pzq"
    assert get_triple_texts(swapped, swapped["answers"]) == {"Tim Cook employer Pzq."}
    assert get_triple_texts(swapped, ~swapped["answers"]) == {"Tim Cook home Mobile."}
    assert swapped["input_ids"].equal(plain["input_ids"])
