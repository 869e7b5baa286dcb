import subprocess
import sys

import pytest
import tiny

from modeling_kehrl import InputError, KehrlForSequenceClassification, Predictor, export
from modeling_kehrl.utils.run_layout import JOURNAL_FILE

PROCESS_STATE_SCRIPT = """
import gc, sys
import datasets, huggingface_hub.utils as hub_utils
from transformers.utils import logging

def get_state():
    logging.set_tqdm_hook(hook := logging.set_tqdm_hook(None))
    progress_bars = logging.is_progress_bar_enabled(), hook, datasets.is_progress_bar_enabled()
    hub_progress_bars = hub_utils.are_progress_bars_disabled(), hub_utils.are_progress_bars_disabled("group")
    verbosity = logging.get_verbosity(), datasets.logging.get_verbosity(), hub_utils.logging.get_verbosity()
    return progress_bars, hub_progress_bars, verbosity, gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()

hub_utils.disable_progress_bars("group")
expected = get_state()
from modeling_kehrl import *
assert get_state() == expected, "import"
predictor = Predictor.from_pretrained(sys.argv[1])
assert get_state() == expected, "loading"
predictor(["Tim Cook runs Apple."])
assert get_state() == expected, "forward"
export(sys.argv[1], sys.argv[2])
assert get_state() == expected, "export"
"""


def test_import_loading_forward_and_export_change_no_process_wide_state(plain_checkpoint, tmp_path):
    KehrlForSequenceClassification.from_pretrained(plain_checkpoint).save_pretrained(tmp_path)
    tiny.get_tokenizer().save_pretrained(tmp_path)
    subprocess.run([sys.executable, "-c", PROCESS_STATE_SCRIPT, tmp_path, tmp_path / "plain"], check=True)


def test_an_interrupted_save_is_reported_with_the_command_that_completes_it(tmp_path):
    (tmp_path / JOURNAL_FILE).parent.mkdir()
    (tmp_path / JOURNAL_FILE).write_text("{}")
    with pytest.raises(InputError, match=r"save was interrupted.* --resume_from_checkpoint last"):
        Predictor.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="save was interrupted"):
        export(str(tmp_path), tmp_path / "plain")
