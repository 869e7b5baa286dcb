import copy
import os
import pickle
import shutil
import subprocess
import sys

import pytest

from modeling_kehrl.graph import KnowledgeGraph
from modeling_kehrl.graph.store import STORE_NAME, VERSION
from modeling_kehrl.utils.errors import InputError

TRIPLES = [("Ada Lovelace", "born in", "London"), ("London", "capital of", "England")]


@pytest.fixture
def graph():
    return KnowledgeGraph.from_triples(TRIPLES)


@pytest.fixture
def saved_directory(graph, tmp_path):
    graph.save(tmp_path / "saved")
    return tmp_path / "saved"


def test_a_saved_graph_needs_no_cache_and_holds_no_path(graph, saved_directory, cache_directory, tmp_path):
    shutil.rmtree(cache_directory)
    loaded = KnowledgeGraph.load(saved_directory)
    assert loaded.triples.tolist() == graph.triples.tolist()
    assert loaded.link("Ada Lovelace left London") == graph.link("Ada Lovelace left London")
    assert str(tmp_path).encode() not in (saved_directory / STORE_NAME).read_bytes()


def test_overwriting_a_saved_graph_changes_neither_its_source_nor_other_copies(saved_directory, write_file, tmp_path):
    source = write_file("a.tsv", "Ada\tlikes\tRome\n")
    for name in ("copy", "backup"):
        KnowledgeGraph.load(source).save(tmp_path / name)
    shutil.copyfile(saved_directory / STORE_NAME, tmp_path / "copy" / STORE_NAME)
    assert [KnowledgeGraph.load(path).num_triples for path in (source, tmp_path / "backup")] == [1, 1]


def test_a_cache_entry_that_may_be_hard_linked_is_not_used(saved_directory, write_file, cache_directory):
    source = write_file("a.tsv", "Ada\tlikes\tRome\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modeling_kehrl.graph.cache.COMPILER_REVISION", 5)  # the last that hard-linked its entries
        KnowledgeGraph.load(source)
    shutil.copyfile(saved_directory / STORE_NAME, next(cache_directory.rglob("*-5.kehrl")))
    assert KnowledgeGraph.load(source).num_triples == 1


def test_saving_replaces_a_store_and_nothing_else(saved_directory):
    (saved_directory / "notes.txt").write_text("mine")
    other = KnowledgeGraph.from_triples(TRIPLES[:1])
    other.save(saved_directory)
    KnowledgeGraph.load(saved_directory).save(saved_directory)
    assert KnowledgeGraph.load(saved_directory).fingerprint == other.fingerprint
    assert sorted(path.name for path in saved_directory.iterdir()) == [STORE_NAME, "notes.txt"]


def test_saving_beside_source_files_is_refused(graph, write_file):
    with pytest.raises(InputError, match=r"triples\.tsv"):
        graph.save(write_file("source/triples.tsv", "a\tb\tc\n").parent)


def test_an_open_graph_outlives_the_replacement_of_its_file(graph, saved_directory, tmp_path):
    opened = KnowledgeGraph.load(saved_directory)
    KnowledgeGraph.from_triples(TRIPLES[:1]).save(saved_directory)
    opened.save(tmp_path / "again")
    assert KnowledgeGraph.load(tmp_path / "again").fingerprint == graph.fingerprint
    with pytest.raises(InputError, match="replaced"):
        pickle.loads(pickle.dumps(opened))


def test_a_graph_pickles_as_its_path():
    graph = KnowledgeGraph.from_triples((f"a{n}", "b", f"c{n}") for n in range(1000))
    assert len(pickle.dumps(graph)) < 1000
    assert pickle.loads(pickle.dumps(graph)).find_senses("a7") == copy.deepcopy(graph).find_senses("a7") != ()


def test_triples_are_read_only(graph):
    with pytest.raises(ValueError, match="read-only"):
        graph.triples[0, 0] = 1


def test_an_empty_graph_is_valid(tmp_path):
    KnowledgeGraph.from_triples([]).save(tmp_path / "empty")
    graph = KnowledgeGraph.load(tmp_path / "empty")
    assert (graph.num_entities, graph.num_relations, graph.triples.shape) == (0, 0, (0, 3))
    assert graph.link("London") == graph.find_skipped_matches("London") == []


@pytest.mark.parametrize("kept", [0, 10, 100, -1])
def test_a_truncated_store_is_refused_by_name(saved_directory, kept):
    path = saved_directory / "cut.kehrl"
    path.write_bytes((saved_directory / STORE_NAME).read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.kehrl is truncated"):
        KnowledgeGraph.load(path)


def test_a_store_from_a_newer_version_is_refused_by_name(saved_directory):
    content = bytearray((saved_directory / STORE_NAME).read_bytes())
    content[8] = VERSION + 1
    (saved_directory / "next.kehrl").write_bytes(content)
    with pytest.raises(InputError, match=r"next\.kehrl is in a newer store format"):
        KnowledgeGraph.load(saved_directory / "next.kehrl")


def test_a_source_compiles_once(write_file, cache_directory):
    path = write_file("g.tsv", "Ada\tlikes\tRome\n")
    KnowledgeGraph.load(path)
    (compiled,) = cache_directory.rglob("*.kehrl")
    inode = compiled.stat().st_ino
    KnowledgeGraph.load(path)
    assert compiled.stat().st_ino == inode


def test_an_edit_that_keeps_size_and_time_is_noticed(write_file):
    path = write_file("g.tsv", "Ada\tlikes\tRome\n")
    before = path.stat()
    KnowledgeGraph.load(path)
    os.utime(write_file("g.tsv", "Ada\tlikes\tOslo\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert KnowledgeGraph.load(path).find_senses("Oslo")


def test_a_damaged_cache_entry_is_built_again(write_file, cache_directory):
    path = write_file("g.tsv", "Ada\tlikes\tRome\n")
    KnowledgeGraph.load(path)
    next(cache_directory.rglob("*.kehrl")).write_bytes(b"")
    assert KnowledgeGraph.load(path).num_triples == 1


def test_a_build_that_fails_leaves_no_file(cache_directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        KnowledgeGraph.from_triples(TRIPLES)
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]


def test_the_fingerprint_covers_triples_names_and_labels(graph):
    others = [
        KnowledgeGraph.from_triples([TRIPLES[0], TRIPLES[1][::-1]]),
        KnowledgeGraph.from_triples(TRIPLES, entities={"London": ["London", "Londinium"]}),
        KnowledgeGraph.from_triples(TRIPLES, relations={"born in": "birthplace"}),
    ]
    assert len({each.fingerprint for each in (graph, *others)}) == 4


def test_another_process_compiles_the_same_bytes_without_torch(saved_directory, tmp_path):
    script = (
        "import sys; from modeling_kehrl.graph import KnowledgeGraph;"
        f"KnowledgeGraph.from_triples({TRIPLES}).save(sys.argv[1]);"
        "assert not {'torch', 'transformers', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "other"], check=True)
    assert (tmp_path / "other" / STORE_NAME).read_bytes() == (saved_directory / STORE_NAME).read_bytes()
