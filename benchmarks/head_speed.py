"""Time of a fine-tuning step without a graph, alternating with the Transformers head on the same batches."""

import argparse
from statistics import median
from time import perf_counter

import torch
from common import DISTILROBERTA, get_autocast_context, print_header, print_row
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from modeling_kehrl import KehrlForSequenceClassification, load_corpus
from modeling_kehrl.utils.devices import get_default_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--model", default=DISTILROBERTA)
    parser.add_argument("--steps", type=int, default=5, help="timed steps, after one warm-up step")
    options = parser.parse_args()
    tokenizer, texts = AutoTokenizer.from_pretrained(options.model), load_corpus(options.corpus).shuffle(0)["text"]
    model_classes = AutoModelForSequenceClassification, KehrlForSequenceClassification
    models = [
        model_class.from_pretrained(options.model).to(get_default_device()).train() for model_class in model_classes
    ]
    optimizers = [torch.optim.AdamW(model.parameters(), 1e-5, fused=True) for model in models]

    def time_step(index: int, batch: dict[str, torch.Tensor]) -> float:
        start = perf_counter()
        with get_autocast_context():
            loss = models[index](**batch).loss
        loss.backward()
        optimizers[index].step()
        optimizers[index].zero_grad()
        loss.item()  # waits for the device
        return perf_counter() - start

    print_header("Batches of 32", "Stock, s", "Kehrl, s", "Ratio")
    for name, length in {"Sentences, padded": 128, "Truncated to 12 tokens, with no padding to save": 12}.items():
        times = []
        for start_index in range(0, 32 * (options.steps + 1), 32):
            batch = tokenizer(
                texts[start_index : start_index + 32],
                padding=True,
                truncation=True,
                max_length=length,
                return_tensors="pt",
            )
            batch["labels"] = torch.arange(32) % 2
            times.append([time_step(index, batch.to(get_default_device())) for index in range(2)])
        plain_seconds, kehrl_seconds = map(median, zip(*times[1:], strict=True))
        print_row(name, f"{plain_seconds:.2f}", f"{kehrl_seconds:.2f}", f"{kehrl_seconds / plain_seconds:.2f}")


if __name__ == "__main__":
    main()
