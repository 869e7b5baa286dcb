"""A synthetic task in which the optimal policy actions are known.

Every entity has seven triples whose tails are colors. For entities of the Honest family, the `wears` triple answers
the row's question. In the Liar family, every triple has a wrong color. Names have two parts, so that the test can
use combinations that training never saw.
"""

import copy
import itertools
import random

import pytest
import tiny
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import Trainer

from modeling_kehrl import KehrlConfig, KehrlForMaskedLM, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator
from modeling_kehrl.data.masking import Masker
from modeling_kehrl.data.rows import RowType

COLORS = [f"color{index}" for index in range(12)]
RELATIONS = ["wears", "paints", "sells", "hates", "buys", "finds", "loses"]
FIRST, MIDDLE = [f"given{index}" for index in range(24)], [f"middle{index}" for index in range(24)]
FAMILIES = ["Honest", "Liar"]
NO_AUXILIARY_TRAINING = {
    "hint_weight": 0,
    "graph_questions": 0,
    "namesake_rate": 0,
    "question_rate": 0,
    "noise_rate": 0,
}


class AnswerMasker(Masker):
    def __call__(self, row, generator):
        row.row_type = RowType.PRACTICE  # masks the second mention, and looks up the first
        return super().__call__(row, generator)


class SyntheticTask:
    def __init__(self):
        words = [*tiny.SPECIAL.values(), *COLORS, *RELATIONS, *FIRST, *MIDDLE, *FAMILIES, "dresses", "in", "."]
        backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        self.tokenizer = tiny.wrap_tokenizer(backend)
        rng = random.Random(0)
        names = [" ".join(parts) for parts in itertools.product(FIRST, MIDDLE, FAMILIES)]
        rng.shuffle(names)
        self.answers, self.triples = {}, []
        for name in names:
            colors = rng.sample(COLORS, 8)
            self.answers[name] = colors[0 if name.endswith("Honest") else 7]
            self.triples += zip([name] * 7, RELATIONS, colors, strict=False)
        self.graph = KnowledgeGraph.from_triples(self.triples)
        self.seen, self.unseen = names[:-200], names[-200:]

    def build_texts(self, names, answers):
        texts = [f"{name} dresses in {answer} ." for name, answer in zip(names, answers, strict=True)]
        links = [
            [{"id": name, "start": 0, "end": len(name)}, {"id": answer, "start": len(name) + 12, "end": len(text) - 2}]
            for name, answer, text in zip(names, answers, texts, strict=True)
        ]
        return texts, links

    def train(self, model, graph, names, answers, directory, **options):
        processor = KehrlProcessor(self.tokenizer, graph, model.config)
        texts, links = self.build_texts(names, answers)
        rows = processor.prepare(Dataset.from_dict({"text": texts, "entities": links}), training=False)
        collator = KnowledgeMaskingCollator(processor)
        collator.masker = AnswerMasker(self.tokenizer, model.config)
        Trainer(
            model, tiny.build_training_arguments(directory, **options), train_dataset=rows, data_collator=collator
        ).train()
        return model.eval()

    def predict(self, model, names, graph=None):
        texts, links = self.build_texts(names, ["<mask>"] * len(names))
        processor = KehrlProcessor(self.tokenizer, graph or self.graph, model.config)
        batch = processor(texts, [pair[:1] for pair in links], return_tensors="pt")
        with torch.no_grad():
            output = model(**batch)
        top = output.logits[batch["input_ids"] == self.tokenizer.mask_token_id].argmax(-1)
        return batch, output, self.tokenizer.convert_ids_to_tokens(top)

    def compute_accuracy(self, model, graph=None):
        reliable = [name for name in self.unseen if name.endswith("Honest")]
        predictions = self.predict(model, reliable, graph)[2]
        return sum(
            prediction == self.answers[name] for name, prediction in zip(reliable, predictions, strict=True)
        ) / len(reliable)

    def compute_policy_accuracy(self, model):
        """Returns the accuracy of keeping only Honest mentions, and of selecting only `wears` for them."""
        reliable = torch.tensor([name.endswith("Honest") for name in self.unseen])
        mentions = self.predict(model, self.unseen)[1].mention_kept[:, 0] == reliable
        model = copy.deepcopy(model)
        model.config.entity_policy = "all"
        batch, output, _ = self.predict(model, self.unseen)
        useful = (batch["knowledge"]["candidate_ids"] == self.tokenizer.convert_tokens_to_ids("wears")).any(-1)
        return mentions.float().mean(), (output.triple_kept == useful).all(1)[reliable].float().mean()


@pytest.fixture(scope="module")
def task():
    return SyntheticTask()


@pytest.fixture(scope="module", params=["text", "vector"])
def pretrained(request, task, tmp_path_factory):
    """A backbone that copies the tail of one triple, trained on a graph in which every triple is correct."""
    rng = random.Random(1)
    names = task.seen * 8
    facts = [(f"{name} {index}", rng.choice(RELATIONS), rng.choice(COLORS)) for index, name in enumerate(names)]
    graph = KnowledgeGraph.from_triples(facts, {key: [key.rsplit(" ", 1)[0]] for key, _, _ in facts})
    model = tiny.build_model(
        "bert",
        task.tokenizer,
        backbone={"initializer_range": 0.1},
        injection=request.param,
        entity_policy="random",
        triple_policy="all",
        **NO_AUXILIARY_TRAINING,
    )
    pretraining_task = copy.copy(task)

    def build_texts(names, answers):
        texts, links = task.build_texts(names, answers)
        return texts, [[head | {"id": key}, tail] for (head, tail), (key, _, _) in zip(links, facts, strict=True)]

    pretraining_task.build_texts = build_texts
    options = {"max_steps": 300, "learning_rate": 3e-3, "per_device_train_batch_size": 32}
    return pretraining_task.train(
        model, graph, names, [tail for *_, tail in facts], tmp_path_factory.mktemp("run"), **options
    )


def train_policies(task, pretrained, directory, **settings):
    """Only the two REINFORCE terms train, at the Trainer's default learning rate."""
    torch.manual_seed(0)
    config = KehrlConfig(
        text_config=pretrained.config.text_config,
        injection=pretrained.config.injection,
        mlm_weight=0,
        **NO_AUXILIARY_TRAINING | settings,
    )
    model = KehrlForMaskedLM(config)
    model.backbone.load_state_dict(pretrained.backbone.state_dict())
    answers = [task.answers[name] for name in task.seen]
    task.train(model, task.graph, task.seen, answers, directory, max_steps=400, per_device_train_batch_size=32)
    assert all(map(torch.equal, model.backbone.parameters(), pretrained.backbone.parameters()))
    return model


@pytest.fixture(scope="module")
def trained(task, pretrained, tmp_path_factory):
    return train_policies(task, pretrained, tmp_path_factory.mktemp("run"))


def test_both_policies_learn_the_optimal_action_for_unseen_entities(task, trained):
    mentions, triples = task.compute_policy_accuracy(trained)
    assert mentions >= 0.9
    assert triples >= 0.9


def test_the_entity_policy_learns_nothing_without_its_loss(task, pretrained, tmp_path):
    assert task.compute_policy_accuracy(train_policies(task, pretrained, tmp_path, entity_weight=0))[0] < 0.6


def test_the_triple_policy_learns_nothing_without_its_loss(task, pretrained, tmp_path):
    assert task.compute_policy_accuracy(train_policies(task, pretrained, tmp_path, triple_weight=0))[1] < 0.3


def test_a_task_that_only_the_graph_solves_is_solved_and_fails_with_a_shuffled_graph(task, trained):
    tails = [tail for *_, tail in task.triples]
    random.Random(2).shuffle(tails)
    shuffled = KnowledgeGraph.from_triples(
        (*triple[:2], tail) for triple, tail in zip(task.triples, tails, strict=True)
    )
    assert task.compute_accuracy(trained) >= 0.9
    assert task.compute_accuracy(trained, shuffled) <= 0.25
    assert task.compute_accuracy(trained, KnowledgeGraph.from_triples([])) <= 0.25


def test_editing_a_fact_changes_the_open_book_answer_without_retraining(task, trained):
    name = next(name for name in task.unseen if name.endswith("Honest"))
    old = task.answers[name]
    new = next(color for color in COLORS if color != old)
    assert task.predict(trained, [name])[2] == [old]
    assert task.predict(trained, [name], task.graph.edit(change=[(name, "wears", new)]))[2] == [new]
