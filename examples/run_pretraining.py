"""Knowledge pre-training with the stock Trainer. Copy it and change it; it takes every `TrainingArguments` flag.

python examples/run_pretraining.py --corpus corpus.txt --graph triples.tsv --output_dir out
"""

import sys
from dataclasses import dataclass, field

from transformers import AutoTokenizer, Trainer, TrainingArguments, set_seed

from modeling_kehrl import (
    KehrlCallback,
    KehrlForMaskedLM,
    KehrlForPreTraining,
    KehrlProcessor,
    KnowledgeMaskingCollator,
    load_corpus,
)
from modeling_kehrl.cli import run_command
from modeling_kehrl.graph.flags import GraphFlags, load_graph
from modeling_kehrl.graph.summary import format_sample_triples
from modeling_kehrl.hub.push import take_over_push
from modeling_kehrl.training.arguments import build_training_parser
from modeling_kehrl.training.fingerprints import hash_corpus
from modeling_kehrl.training.session import RunAlreadyFinished, TrainingSession


@dataclass
class Options(GraphFlags):  # adds --columns, --header and the other flags that say how to read the graph
    corpus: list[str] = field(metadata={"help": "text, JSON Lines, CSV or Parquet files, or Hub data set ids"})
    graph: str = field(metadata={"help": "a triples file, a graph directory, or a Hub id"})
    model: str = field(default="distilbert/distilroberta-base", metadata={"help": "a checkpoint's directory or Hub id"})
    recipe: str = field(default="default", metadata={"help": "default, kehrl, kmlm or mlm"})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "replace an earlier run in --output_dir"})


def train_model(options: Options, args: TrainingArguments, session: TrainingSession) -> None:
    set_seed(args.seed)

    has_pairs = options.recipe == "kmlm"
    model_class = KehrlForPreTraining if has_pairs else KehrlForMaskedLM
    model = model_class.from_pretrained(options.model, recipe=options.recipe)
    with args.main_process_first():  # the other processes then find the graph and the rows in the cache
        graph = load_graph(options.graph, options)  # KnowledgeGraph.load, with those flags
        processor = KehrlProcessor(AutoTokenizer.from_pretrained(options.model), graph, model.config)
        corpus = load_corpus(options.corpus, documents=has_pairs)
        rows = processor.prepare(corpus)
    print(processor.coverage, *format_sample_triples(graph), sep="\n")
    # Chooses the checkpoint for --resume_from_checkpoint, and refuses one whose inputs differ.
    session.prepare(model, processor.tokenizer, options.model, {"--corpus": hash_corpus(corpus)})

    collator = KnowledgeMaskingCollator(processor, seed=args.seed)
    trainer = Trainer(model, args, train_dataset=rows, processing_class=processor, data_collator=collator)
    KehrlCallback.attach(trainer)  # optional: logs the loss terms, rewards, keep rates and entropies
    session.train(trainer, processor.linked_graph)  # trainer.train(), which stops if the loss is not finite
    session.stage_model(trainer, processor.linked_graph)  # trainer.save_model(), to a staging directory
    session.publish()


def main() -> None:
    options, args = build_training_parser(Options, {}, description=__doc__).parse_args_into_dataclasses()
    with TrainingSession(args, options.overwrite_output_dir) as session:  # locks the output directory
        push = take_over_push(args)  # under --push_to_hub, sends the checkpoint and nothing else
        try:
            train_model(options, args, session)
        except RunAlreadyFinished as finished:
            print(finished)
        push(session.directory)


if __name__ == "__main__":
    sys.exit(run_command("run_pretraining.py", main))
