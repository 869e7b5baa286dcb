"""Wall time of each command and example on a small and a large input, with one shared, initially empty cache.

Training takes one step, so those rows show a run's fixed overhead.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import Benchmark, print_header, print_row

EXAMPLES = Path(__file__).parents[1] / "examples"
STEP = "--max_steps 1 --per_device_train_batch_size 8"
PRETRAIN, TUNE = f"kehrl pretrain {STEP} --output_dir", f"{STEP} --max_eval_examples 32 --output_dir"
SMALL = "--corpus en/facts/taught/corpus.txt --graph en/facts/taught/graph.tsv"
CHINESE = "--corpus zh/corpus/cluecorpussmall_bert_sampled.txt --graph zh/kg/HowNet.spo"
PROBE = "kehrl probe wiki --facts en/facts/open_book --graph en/facts/open_book/graph"
PREDICT = "kehrl predict ner en/facts/taught/corpus.txt"
# Later commands read the output of earlier ones.
COMMANDS = {
    "`--help`": "kehrl --help",
    "`graph build`, 540 triples": "kehrl graph build en/facts/taught/graph.tsv --output_dir small",
    "`graph build`, 374,119 triples": "kehrl graph build en/wiki/graph --output_dir large",
    "`graph info`": "kehrl graph info large",
    "`graph info`, with 62,353 sentences": "kehrl graph info large --corpus en/wiki/corpus.jsonl",
    "`link`": "kehrl link --graph large Paris",
    "`pretrain`, 540 sentences": f"{PRETRAIN} default {SMALL}",
    "The same, `kehrl` recipe": f"{PRETRAIN} kehrl {SMALL} --recipe kehrl",
    "The same, `mlm` recipe": f"{PRETRAIN} mlm {SMALL} --recipe mlm",
    "`pretrain`, 62,353 sentences": f"{PRETRAIN} wiki --corpus en/wiki/corpus.jsonl --graph large",
    "`pretrain`, `kmlm` from scratch, 2,500 documents": f"{PRETRAIN} kmlm {CHINESE} --recipe kmlm --from_scratch tiny",
    "`fill`, open-book": "kehrl fill wiki Paris,[MASK] --graph large",
    "`probe`, 819 facts, open-book": PROBE,
    "`probe --bf16`": f"{PROBE} --bf16",
    "`export`": "kehrl export wiki --output_dir plain",
    "`export --onnx`": "kehrl export wiki --output_dir onnx --onnx",
    "`run_ner.py`, CoNLL-2003": f"run_ner.py --data en/downstream/conll2003 {TUNE} ner",
    "`run_relation.py`, SemEval": f"run_relation.py --data en/downstream/semeval2010_task8 {TUNE} relation",
    "`run_typing.py`, with a graph": f"run_typing.py --data en/downstream/open_entity --graph large {TUNE} typing",
    "`run_clue.py`, AFQMC": f"run_clue.py --task afqmc --data zh/clue {TUNE} clue",
    "`predict`, 540 sentences": PREDICT,
    "`predict --bf16`": f"{PREDICT} --bf16",
}


def main() -> None:
    data = Benchmark(__doc__, minutes=0).options.data.resolve()
    print_header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as directory:
        for language in ("en", "zh"):
            Path(directory, language).symlink_to(data / language)
        environment = os.environ | {"KEHRL_CACHE": f"{directory}/cache", "HF_DATASETS_CACHE": f"{directory}/cache"}
        for title, line in COMMANDS.items():
            program, *arguments = line.split()
            command = [sys.executable, *(["-m", "modeling_kehrl.cli"] if program == "kehrl" else [EXAMPLES / program])]
            start = perf_counter()
            result = subprocess.run(
                [*command, *arguments], cwd=directory, env=environment, capture_output=True, check=False
            )
            if result.returncode:
                sys.exit(result.stderr.decode())
            print_row(title, perf_counter() - start)


if __name__ == "__main__":
    main()
