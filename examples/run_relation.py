"""Relation extraction: TACRED, SemEval-2010 Task 8, or records with `text`, `head`, `tail` and `label`."""

from modeling_kehrl.cli.script import run_script

if __name__ == "__main__":
    run_script("relation", __doc__)
