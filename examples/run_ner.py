"""Named entities: CoNLL-2003 as distributed, any column file of IOB tags, or records with `tokens` and `ner_tags`."""

from modeling_kehrl.cli.script import run_script

if __name__ == "__main__":
    run_script("ner", __doc__)
