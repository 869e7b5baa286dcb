"""`kehrl export`: the plain backbone, for stock Transformers or ONNX Runtime."""

import argparse

from ..reporting.terminal import print_lines


def main(argv: list[str]) -> None:
    description = "Write a checkpoint's plain backbone. It gives the closed-book logits, without this package."
    parser = argparse.ArgumentParser("kehrl export", description=description)
    parser.add_argument("model", help="a Kehrl checkpoint: a directory or a Hub id")
    parser.add_argument("--output_dir", required=True, help="a new or empty directory")
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx")
    parser.add_argument("--closed_book", action="store_true", help="export a head that was trained with a graph")
    args = parser.parse_args(argv)

    from ..hub.export import export  # slow to import

    class_name = export(args.model, args.output_dir, args.onnx, args.closed_book)
    note = ", the encoder without a head," if class_name.endswith("Model") else ""
    print_lines(f"Wrote a {class_name}{note} to {args.output_dir}")
