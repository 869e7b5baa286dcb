"""A vocabulary is learned from bounded chunks, and does not depend on where the texts are split."""

from modeling_kehrl.data import chunks
from modeling_kehrl.sample import SAMPLES
from modeling_kehrl.training import scratch


def test_long_texts_reach_the_trainer_in_chunks_and_give_the_same_vocabulary(monkeypatch):
    def record_chunks(text, links):
        for chunk, chunk_links in chunks.split_chunks(text, links):
            received.append(chunk)
            yield chunk, chunk_links

    received, texts = [], [sample.corpus.read_text("utf-8") for sample in SAMPLES.values()]
    assert all(1000 < len(text) < chunks.MAX_CHUNK_CHARACTERS for text in texts)
    expected = scratch.learn_vocabulary(lambda: texts, 1500).get_vocab()
    monkeypatch.setattr(chunks, "MAX_CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(scratch, "split_chunks", record_chunks)
    assert scratch.learn_vocabulary(lambda: texts, 1500).get_vocab() == expected
    assert max(map(len, received)) <= 500
