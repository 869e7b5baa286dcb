"""Seven tasks of the CLUE benchmark. A run with a test set also writes the leaderboard's submission file."""

from modeling_kehrl.cli.script import run_script

if __name__ == "__main__":
    run_script("clue", __doc__)
