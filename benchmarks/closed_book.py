"""Closed-book recall of trained and control facts, and forgetting, against plain MLM with equal training time."""

from common import DISTILROBERTA, Benchmark, get_autocast_context, load_checkpoint, print_header, print_row, read_record

from modeling_kehrl import held_out_loss, load_corpus

PARAGRAPH_ROWS = 512


def main() -> None:
    benchmark = Benchmark(__doc__, minutes=12, parts=["untrained", "mlm", "default"])
    paragraphs = load_corpus(benchmark.data / "wiki/plain_paragraphs.txt").shuffle(seed=0)
    print_header("Closed-book", "Steps", "Taught", "Control", "Loss on plain paragraphs")
    for name in benchmark.options.parts:
        directory = DISTILROBERTA if name == "untrained" else benchmark.train_on_taught(name, recipe=name)
        taught, control = (
            benchmark.score(directory, benchmark.data / "facts" / facts) for facts in ("taught", "control")
        )
        model, processor = load_checkpoint(directory)
        with get_autocast_context():
            loss = held_out_loss(model, processor.tokenizer, paragraphs, PARAGRAPH_ROWS)
        print_row(
            name,
            0 if name == "untrained" else read_record(directory)["steps"],
            taught.p_at_1,
            control.p_at_1,
            f"{loss:.3f}",
        )
    print_row("majority baseline", "", taught.majority, control.majority, "")


if __name__ == "__main__":
    main()
