"""Full Trainer steps of Kehrl recipes, against plain masked-LM training and the paper's step.

    python benchmarks/training_speed.py --corpus corpus.jsonl --graph graph/ --bf16

The setups alternate in one process, on the same rows of text. Collation, forward, backward and the optimizer are
timed. Fact and practice rows count in the time, but not as text. A first round warms up and measures memory.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
import transformers
from baselines import ROW_TOKENS, PublishedStep
from common import print_header, print_row
from datasets import Dataset, disable_progress_bars
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, DataCollatorForLanguageModeling, Trainer

import modeling_kehrl as kehrl
from modeling_kehrl.data.corpus import FEATURES
from modeling_kehrl.utils.devices import get_default_device

BASELINES, RECIPES = ("stock", "grouped", "published"), ("default", "kehrl", "mlm")
Rows = list[dict[str, Any]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", nargs="+", required=True)
    parser.add_argument("--graph", required=True)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES[:2])
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, default=BASELINES, help="grouped: by length")
    parser.add_argument("--full_rows", action="store_true", help=f"join the texts into rows of {ROW_TOKENS} tokens")
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--published_rows", type=int, default=4, help="its batch size; it takes one step a round")
    parser.add_argument("--steps", type=int, default=4, help="of the stock model, in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--workers", type=int, default=0, help="data-loader workers")
    parser.add_argument("--random_weights", action="store_true", help="needs the config and tokenizer only")
    return parser.parse_args()


@dataclass
class TrainingSetup:
    model: torch.nn.Module
    collator: Callable[[Rows], Any]
    rounds: list[Rows]
    batch_size: int
    peak: int = 0  # bytes
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        """The optimizer's state is allocated here, so that no round's time includes it."""
        self.optimizer = torch.optim.AdamW(self.model.to(get_default_device()).parameters(), 5e-5, fused=True)
        for parameter in self.model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train(self, rows: Rows, options: argparse.Namespace) -> float:
        with tempfile.TemporaryDirectory() as directory:
            args = transformers.TrainingArguments(
                directory,
                num_train_epochs=1,
                per_device_train_batch_size=self.batch_size,
                train_sampling_strategy="sequential",
                bf16=options.bf16,
                torch_compile=options.compile,
                use_cpu=not torch.accelerator.is_available(),
                save_strategy="no",
                disable_tqdm=True,
                dataloader_num_workers=options.workers,
                dataloader_pin_memory=torch.cuda.is_available(),
            )
            trainer = Trainer(self.model, args, self.collator, rows, optimizers=(self.optimizer, None))
            trainer.remove_callback(transformers.PrinterCallback)
            start = time.perf_counter()
            trainer.train()  # ends by reading the loss, which waits for the device
            seconds = time.perf_counter() - start
        trainer.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        del self.model._is_accelerate_prepared  # or the next Trainer would add no autocast
        self.optimizer.param_groups[0]["lr"] = 5e-5
        return seconds

    def compute_throughput(self) -> tuple[float, float]:
        """Returns text rows per second and their tokens per second."""
        text = [len(item["input_ids"]) for item in chain(*self.rounds[1:]) if not item.get("knowledge", {}).get("kind")]
        return len(text) / sum(self.seconds), sum(text) / sum(self.seconds)


def measure_peak_memory(function: Callable[[], object]) -> int:
    """Returns the peak bytes of tensors that `function` allocates."""
    if torch.accelerator.is_available():
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        function()
        return torch.accelerator.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = (event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]")
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def pack_rows(corpus: Dataset, tokenizer: Any) -> Dataset:
    """Concatenates consecutive texts, with their links, and truncates them to fill a row."""
    rows, text, links, max_tokens = [], "", [], ROW_TOKENS - tokenizer.num_special_tokens_to_add()
    for item in corpus.take(min(len(corpus), 20_000)):
        links += [link | {end: link[end] + len(text) for end in ("start", "end")} for link in item["entities"] or ()]
        text += item["text"] + " "
        if len(offsets := tokenizer(text, add_special_tokens=False, verbose=False).encodings[0].offsets) > max_tokens:
            end = offsets[max_tokens - 1][1]
            rows.append({"text": text[:end], "entities": [link for link in links if link["end"] <= end] or None})
            text, links = "", []
    return Dataset.from_list(rows, FEATURES)


def build_setups(options: argparse.Namespace) -> Iterator[tuple[str, TrainingSetup]]:
    tokenizer, graph = AutoTokenizer.from_pretrained(options.model), kehrl.KnowledgeGraph.load(options.graph)
    backbone, corpus = AutoConfig.from_pretrained(options.model), kehrl.load_corpus(options.corpus)
    corpus = pack_rows(corpus, tokenizer) if options.full_rows else corpus
    size, random = options.batch_size, np.random.default_rng(0)
    counts, positions = [size, *[size * options.steps] * options.rounds], random.random(2**20)
    parts = np.split(positions[: sum(counts)], np.cumsum(counts)[:-1])

    for name in options.recipes:
        config, load = kehrl.KehrlConfig(text_config=backbone, recipe=name), kehrl.KehrlForMaskedLM
        model = load(config) if options.random_weights else load.from_pretrained(options.model, recipe=name)
        rows = (processor := kehrl.KehrlProcessor(tokenizer, graph, config)).prepare(corpus)
        text_row_count = processor.coverage.text_rows  # fact and practice rows follow, and are sampled in proportion
        texts = [[*rows.select((part * text_row_count).astype(int))] for part in parts]
        extra = [
            text_row_count
            + random.choice(len(rows) - text_row_count, len(part) * (len(rows) - text_row_count) // text_row_count)
            for part in parts
        ]
        rounds = [
            [*random.permutation([*item, *rows.select(extra_indices)])]
            for item, extra_indices in zip(texts, extra, strict=True)
        ]
        yield name, TrainingSetup(model, kehrl.KnowledgeMaskingCollator(processor), rounds, size)

    load = AutoModelForMaskedLM
    model = load.from_config(backbone) if options.random_weights else load.from_pretrained(options.model)
    plain = [[{"input_ids": item["input_ids"]} for item in part] for part in texts]
    ordered = sorted(chain(*plain[1:]), key=lambda item: -len(item["input_ids"]))
    grouped = [ordered[:size], *map(list, np.split(np.array(ordered), options.rounds))]
    collator, padded = (DataCollatorForLanguageModeling(tokenizer, pad_to_multiple_of=n) for n in (None, ROW_TOKENS))
    published_size = options.published_rows
    baselines = {
        "stock": (model, collator, plain, size),
        "grouped": (model, collator, grouped, size),
        "published": (PublishedStep(model), padded, [part[:published_size] for part in plain], published_size),
    }
    yield from ((name, TrainingSetup(*baselines[name])) for name in options.baselines)


def main() -> None:
    options = parse_arguments()
    transformers.logging.set_verbosity_error()
    disable_progress_bars()
    torch.backends.cuda.enable_cudnn_sdp(False)  # as Kehrl models do; stock batches change shape too
    setups = dict(build_setups(options))
    for item in setups.values():
        resident_bytes = 3 * sum(parameter.nbytes for parameter in item.model.parameters())  # with Adam's two moments
        item.peak = resident_bytes + measure_peak_memory(lambda item=item: item.train(item.rounds[0], options))
    for index in range(options.rounds):
        for item in setups.values():
            item.seconds.append(item.train(item.rounds[index + 1], options))

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"{options.model}, batches of {options.batch_size}, {'bf16' if options.bf16 else 'fp32'}, {device}")
    ratio_titles = (f"Against {name}" for name in options.baselines)
    print_header("", "Rows of text a second", "Their tokens a second", "Peak memory, GB", *ratio_titles, "Rounds, s")
    for name, item in setups.items():
        rate, tokens = item.compute_throughput()
        ratios = (f"{rate / setups[baseline].compute_throughput()[0]:.2f}" for baseline in options.baselines)
        print_row(
            name, f"{rate:.2f}", round(tokens), item.peak / 1e9, *ratios, " ".join(f"{s:.1f}" for s in item.seconds)
        )


if __name__ == "__main__":
    main()
