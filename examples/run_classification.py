"""Classification or regression of texts or text pairs, in CSV, TSV, xlsx, JSON Lines or Parquet."""

from modeling_kehrl.cli.script import run_script

if __name__ == "__main__":
    run_script("classification", __doc__)
