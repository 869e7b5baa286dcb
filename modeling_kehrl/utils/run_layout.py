"""The files of a run's output directory. The Trainer uploads nothing under `_run/`."""

from pathlib import Path

SETTINGS_FILE, COUNTS_FILE, CARD_FILE = "kehrl_processor.json", "entity_counts.safetensors", "README.md"
GRAPH_DIRECTORY, RECORD_FILE, REPORT_FILE = Path("_run/graph"), Path("_run/run.json"), Path("_run/report.html")
MANIFEST_FILE, LOCK_FILE, STAGING_DIRECTORY = Path("_run/manifest.json"), Path("_run/lock"), Path("_run/staging")
RESOLVED_CONFIG_FILE = Path("_run/config.yaml")
JOURNAL_FILE = Path("_run/publishing.json")  # exists only while staged files are being renamed
LINKER_FILE, LINKER_WEIGHTS_FILE = "kehrl_linker.json", "kehrl_linker.safetensors"
MODULES_FILE, POOLING_FILE = "modules.json", "1_Pooling/config.json"  # which sentence-transformers reads
INDEX_FILE, MENTIONS_FILE = "names.index", "mentions.json"  # a linker's, in `GRAPH_DIRECTORY`, as they reveal the graph
LINKER_PATTERNS = (LINKER_FILE, LINKER_WEIGHTS_FILE, MODULES_FILE, POOLING_FILE)
