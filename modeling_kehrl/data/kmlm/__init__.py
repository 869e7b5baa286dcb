"""K-MLM: keyword scoring, keyword rows, sentence pairs and whole-word boundaries."""
