"""The masked answer must not leak into the model's inputs."""

import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset

from modeling_kehrl import KehrlConfig, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, held_out_loss
from modeling_kehrl.data.masking import MaskedRow, hide_dependent_links
from modeling_kehrl.data.rows import Row, RowType
from modeling_kehrl.data.rows.facts import TEMPLATES
from modeling_kehrl.data.tokens import TokenMention

TRIPLES = [
    ("cook", "P1", "mobile"),
    ("cook", "P2", "apple"),
    ("paris", "P3", "france"),
    ("paris", "P4", "lutetia_baths"),
    ("metro", "P3", "paris"),
    ("louvre", "P3", "paris"),
    ("france", "P4", "paris_basin"),
    ("france", "P4", "alps"),
    ("paris", "P4", "cuisine"),
    ("mobile", "P3", "usa"),
]
NAMES = {
    "cook": ["Tim Cook"],
    "paris": ["Paris", "Lutetia"],
    "metro": ["PARIS Metro"],
    "lutetia_baths": ["Baths of Lutetia"],
    "paris_basin": ["Paris Basin"],
    "cuisine": ["Paname cuisine"],
    **{name: [name.title()] for name in ("mobile", "apple", "france", "louvre", "alps", "usa")},
}
RELATIONS = {"P1": "place of birth", "P2": "employer", "P3": "located in", "P4": "has part"}


def build_collator(triples=TRIPLES, **options):
    config = KehrlConfig(text_config=tiny.build_backbone_config(), **options)
    graph = KnowledgeGraph.from_triples(triples, NAMES, RELATIONS)
    return KnowledgeMaskingCollator(KehrlProcessor(tiny.get_tokenizer(), graph, config))


def mask_entity(collator, text, entity_id, links=None, rng=None):
    """The batch in which the entity `hidden` is masked and the row is open-book."""
    processor = collator.processor
    row = Row.load(processor.prepare(Dataset.from_dict({"text": [text], "entities": [links]}))[0], 0)
    first, last, _ = next(m for m in row.mentions if processor.graph.find_entity(entity_id) in m.senses)
    # One token whatever the answer, so that two answers can be compared.
    shifted = [m.shift_by(first + 1 - last) if m.first > first else m for m in row.mentions]
    mentions = [TokenMention(first, first + 1, m.senses) if m.first == first else m for m in shifted]
    row = row if processor.config.link_masked_mentions else Row(row.ids[: first + 1] + row.ids[last:], mentions)
    target = np.zeros(len(row.ids), bool)
    target[first : last if processor.config.link_masked_mentions else first + 1] = True
    inputs = np.where(target, processor.tokenizer.mask_token_id, row.ids)
    return collator.build_batch([row], [MaskedRow(inputs, target, target.astype(np.int64), True)], rng)


def get_candidate_texts(batch, mention):
    knowledge = batch["knowledge"]
    mask = knowledge["candidate_mentions"][0] == mention
    pairs = zip(knowledge["candidate_ids"][0, mask], knowledge["candidate_parts"][0, mask], strict=True)
    return [tiny.get_tokenizer().decode(ids[parts > 0]).strip() for ids, parts in pairs]


def test_a_masked_mentions_names_never_appear_in_its_own_triples():
    batch = mask_entity(
        build_collator(recipe="kehrl", max_triple_tokens=40),
        "We love Paname.",
        "paris",
        [{"id": "paris", "start": 8, "end": 14}],
    )
    assert sorted(get_candidate_texts(batch, 0)) == [
        "<mask> located in France.",
        "France has part Alps.",
        "Louvre located in<mask>.",
    ]


def test_a_visible_entitys_triple_may_state_the_masked_word():
    batch = mask_entity(build_collator(max_triple_tokens=40), "Tim Cook comes from Mobile.", "mobile")
    assert "Tim Cook place of birth Mobile." in get_candidate_texts(batch, 0)


@pytest.mark.parametrize("max_mentions", [1, 2, 5])
def test_nothing_that_the_default_recipe_gives_depends_on_the_hidden_answer(max_mentions):
    collator, batches = build_collator(max_mentions=max_mentions, namesake_rate=1, swap_rate=0), []
    collator.processor.get_entity_count = lambda entity: 3 * entity  # frequencies are the corpus's, not this row's
    for name, entity in (("Mobile", "mobile"), ("Paris Basin", "paris_basin"), ("Apple", "apple")):
        batches.append(
            mask_entity(
                collator, f"From {name} came Tim Cook to Apple in France.", entity, rng=np.random.default_rng(2)
            )
        )
        del batches[-1]["labels"], batches[-1]["answers"]
    assert batches[0]["knowledge"]["candidate_senses"].any()  # distractors were added
    for batch in batches[1:]:
        torch.testing.assert_close(batch, batches[0], atol=0, rtol=0)


def test_under_the_papers_recipe_only_the_masked_mentions_own_candidates_depend_on_it():
    collator = build_collator(recipe="kehrl")
    one, other = (mask_entity(collator, f"Tim Cook comes from {name.title()}.", name) for name in ("mobile", "france"))
    assert get_candidate_texts(one, 0) == get_candidate_texts(other, 0)
    assert get_candidate_texts(one, 1) != get_candidate_texts(other, 1)


@pytest.mark.parametrize("recipe", ["default", "kehrl"])
def test_the_policies_and_the_predictions_never_see_the_labels_or_the_answers(recipe):
    model = tiny.randomize_policies(tiny.build_model(recipe=recipe, entity_policy="all"))
    batch = mask_entity(build_collator(recipe=recipe), "Tim Cook comes from Mobile.", "mobile")
    assert batch["answers"].any()
    labeled, unlabeled = model(**batch), model(**batch | {"labels": None, "answers": None})
    torch.testing.assert_close((labeled.triple_probs, labeled.logits), (unlabeled.triple_probs, unlabeled.logits))


def test_a_mask_has_no_link_at_inference_even_where_the_graph_has_that_name():
    processor = build_collator([*TRIPLES, ("mask", "P3", "paris")]).processor
    text = "Tim Cook wore a <mask>"
    assert processor(text)["knowledge"]["mention_spans"].shape[1] == 1
    assert processor(text, [{"id": "paris", "start": 16, "end": 22}])["knowledge"]["mention_spans"].shape[1] == 0


@pytest.mark.parametrize("link_masked_mentions", [False, True])
def test_a_fact_row_gets_no_candidates_and_a_practice_row_only_its_heads(link_masked_mentions):
    collator = build_collator(
        practice_rows=10, noise_rate=0, namesake_rate=0, link_masked_mentions=link_masked_mentions
    )
    rows = list(collator.processor.prepare(Dataset.from_dict({"text": ["Tim Cook"]})))[1:]
    batch = collator(rows)
    assert {row["knowledge"]["kind"] for row in rows} == {RowType.FACT, RowType.PRACTICE}
    for index, row in enumerate(Row.load(row, 0) for row in rows):
        head, tail = row.mentions
        assert batch["knowledge"]["is_mask"][index].nonzero()[:, 0].tolist() == list(range(tail.first, tail.last))
        expected = [head.first, head.last] if row.row_type == RowType.PRACTICE else [0, 0]
        assert batch["knowledge"]["mention_spans"][index].tolist() == [expected]
        assert (batch["knowledge"]["candidate_mentions"][index] >= 0).any() == (row.row_type == RowType.PRACTICE)


def test_relations_are_worded_by_their_label_never_an_alias(tmp_path):
    files = {
        "entities": "Q1\tTim Cook\nQ2\tMobile\n",
        "relations": "P1\tplace of birth\tborn in\n",
        "triples": "Q1\tP1\tQ2\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.tsv").write_text(text)
    processor = KehrlProcessor(tiny.get_tokenizer(), KnowledgeGraph.load(tmp_path), tiny.build_model().config)
    rows = processor.prepare(Dataset.from_dict({"text": ["Tim Cook"] * 16}))
    stated = {template.format(head="Tim Cook", relation="place of birth", tail="Mobile") for template in TEMPLATES}
    assert {processor.encoder.decode(ids) for ids in rows["input_ids"][16:]} == stated
    assert get_candidate_texts(processor("Tim Cook", return_tensors="pt"), 0) == ["Tim Cook place of birth Mobile."]


def test_held_out_loss_is_closed_book_with_the_same_masks_for_every_recipe(sample_corpus):
    models = [tiny.build_model(recipe=recipe).train() for recipe in ("default", "kehrl", "mlm")]
    seen = []
    for model in models:
        model.backbone.load_state_dict(models[0].backbone.state_dict())
        model.register_forward_pre_hook(lambda _, args, kwargs: seen.extend(kwargs), with_kwargs=True)
    assert len({held_out_loss(model, tiny.get_tokenizer(), sample_corpus) for model in models}) == 1
    assert "input_ids" in seen and "knowledge" not in seen
    assert models[0].training


def test_a_short_name_is_linked_only_while_earlier_mentions_are_visible():
    collator, batches = build_collator(namesake_rate=0, swap_rate=0), []
    for name, entity in (("Tim Cook", "cook"), ("Apple", "apple")):
        batches.append(mask_entity(collator, f"Then {name} left, and Cook went to France.", entity))
        del batches[-1]["labels"], batches[-1]["answers"]
    torch.testing.assert_close(*batches, atol=0, rtol=0)
    (row,) = collator.load(collator.processor.prepare(Dataset.from_dict({"text": ["Tim Cook or Cook"]}), False))
    assert len(hide_dependent_links(row.mentions, np.zeros(len(row.ids), bool))) == 2
