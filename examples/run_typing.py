"""Entity typing: Open Entity, or records with `text`, `start`, `end`, and `labels` or one `label`."""

from modeling_kehrl.cli.script import run_script

if __name__ == "__main__":
    run_script("typing", __doc__)
