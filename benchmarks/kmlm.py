"""K-MLM on Chinese: bert-base-chinese trained further, and the tiny model from scratch, with each of two graphs."""

from common import Benchmark, get_autocast_context, load_checkpoint, print_header, print_row, read_record

from modeling_kehrl import load_corpus, probe_keywords
from modeling_kehrl.inference.loading import load_model
from modeling_kehrl.training.initialization import init_from_token_statistics
from modeling_kehrl.training.scratch import count_tokens

BERT = "google-bert/bert-base-chinese"
GRAPHS = {"hownet": "HowNet.spo", "agrikg": "agrikg_hudong_attributes.csv"}
INITIALIZATIONS = {
    "tiny": {"from_scratch": "tiny", "per_device_train_batch_size": 8},
    "bert": {"model": BERT, "per_device_train_batch_size": 8},
    "keyword_rows": {"model": BERT, "keyword_repeats": 16},
}
ROWS = 256


def main() -> None:
    benchmark = Benchmark(
        __doc__,
        minutes=40,
        parts=[f"{initialization}-{graph}" for initialization in INITIALIZATIONS for graph in GRAPHS],
    )
    data, work_directory = benchmark.options.data / "zh", benchmark.options.work
    corpus = load_corpus(sorted((data / "corpus").iterdir()), documents=True).select_columns("text")
    # Of every twenty documents, one is scored here, one is the development set, and the rest are trained on.
    test, files = (
        corpus.select(range(0, len(corpus), 20)),
        {name: work_directory / f"zh-{name}.jsonl" for name in ("train", "dev")},
    )
    work_directory.mkdir(parents=True, exist_ok=True)
    if not files["train"].exists():
        corpus.select(range(10, len(corpus), 20)[:8]).to_json(files["dev"])
        corpus.select([index for index in range(len(corpus)) if index % 10]).to_json(files["train"])
    print_header(
        "Run",
        "Steps",
        "Plain loss",
        "K-MLM loss",
        "Next sentence",
        "Pairs",
        "Own triples",
        "Another word's",
        "Keywords",
        "Own, by token",
        "Another's, by token",
    )
    for name in benchmark.options.parts:
        initialization, graph = name.split("-")
        flags = {"corpus": files["train"], "eval_corpus": files["dev"], "graph": data / "kg" / GRAPHS[graph]}
        directory = benchmark.train(f"kmlm-{name}", recipe="kmlm", **flags, **INITIALIZATIONS[initialization])
        trained, processor = load_checkpoint(directory)
        untrained = type(trained)(trained.config) if initialization == "tiny" else load_model(BERT, recipe="kmlm")
        if initialization == "tiny":
            init_from_token_statistics(
                untrained.backbone, count_tokens(load_corpus(files["train"])["text"], processor.tokenizer)
            )
        run = read_record(directory)
        for steps, phase, model in ((0, "before", untrained.to(trained.device)), (run["steps"], "after", trained)):
            with get_autocast_context():
                result = probe_keywords(model, processor, test, ROWS)
            scores = result.next_sentence, result.pairs, result.own_triples, result.other_triples, result.keywords
            losses = (f"{loss:.3f}" for loss in (run[phase]["held_out_loss"], result.loss))
            print_row(name, steps, *losses, *scores, result.own_tokens, result.other_tokens)


if __name__ == "__main__":
    main()
