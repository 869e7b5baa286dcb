"""Each recipe's closed-book loss on held-out text, and its policies' keep rates."""

from statistics import fmean

from common import Benchmark, print_header, print_row, read_record
from open_book import MINUTES


def main() -> None:
    benchmark = Benchmark(__doc__, MINUTES, parts=["default", "kehrl", "biomed"])
    abstracts = {"corpus": benchmark.data / "biomed/corpus.jsonl", "graph": benchmark.data / "biomed/graph"}
    small_batch = {"per_device_train_batch_size": 8}
    runs = {
        "default": lambda: benchmark.train_on_wiki("default"),
        "kehrl": lambda: benchmark.train_on_wiki("kehrl", recipe="kehrl", max_steps=200, **small_batch),
        "biomed": lambda: benchmark.train("biomed", **abstracts, ignore_links=True, max_steps=100, **small_batch),
    }
    print_header("Run", "Steps", "Held-out loss before", "After", "Mentions kept", "Triples kept")
    for name in benchmark.options.parts:
        record = read_record(runs[name]())
        last_quarter = [
            entry for entry in record["log"] if entry["step"] > 0.75 * record["steps"] and "entity_keep_rate" in entry
        ]
        losses = (f"{record[phase]['held_out_loss']:.3f}" for phase in ("before", "after"))
        rates = (
            f"{fmean(entry[f'{policy}_keep_rate'] for entry in last_quarter):.2f}" for policy in ("entity", "triple")
        )
        print_row(name, record["steps"], *losses, *rates)


if __name__ == "__main__":
    main()
