"""Programs that say `import faiss`, unmodified."""

import pathlib
import textwrap

from .reference import framework, run_python, run_script

PROGRAM = """
import atexit, pickle
import importlib.util, multiprocessing, subprocess, sys
assert importlib.util.find_spec("faiss") and importlib.util.find_spec("faiss.contrib.torch_utils")
assert not importlib.util.find_spec("faiss.contrib.ondisk")
import faiss, faiss.contrib, faiss.swigfaiss_avx2
from faiss import IndexFlatL2, swigfaiss
import beside

def count(index):
    return faiss.__name__, index.ntotal

if __name__ == "__main__":
    import voisin.faiss
    assert faiss is voisin.faiss and swigfaiss.IndexFlatL2 is IndexFlatL2
    index = IndexFlatL2(2)
    index.add([[1, 2]])
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(count, [index]) == ("voisin.faiss", 1)
    child = [sys.executable, "-c", "import faiss; assert faiss.__name__ == 'voisin.faiss'"]
    subprocess.run(child, check=True)
    atexit.register(pickle.dumps, count)
    print(sys.argv[1:])
"""


def test_a_script_and_its_children_get_voisin():
    pathlib.Path("tool").mkdir()
    pathlib.Path("tool/beside.py").touch()
    pathlib.Path("tool/main.py").write_text(PROGRAM)
    assert run_python("-m", "voisin.faiss", "tool/main.py", "-m", "--help") == "['-m', '--help']\n"


def test_a_module_can_be_run():
    pathlib.Path("tool.py").write_text("import faiss, sys; print(faiss.__name__, sys.argv[1:])")
    assert run_python("-m", "voisin.faiss", "-m", "tool", "-x") == "voisin.faiss ['-x']\n"


def test_install_after_the_real_faiss_is_refused():
    framework("faiss")
    run_script("""
        import faiss, pytest, voisin.faiss
        with pytest.raises(RuntimeError, match="already imported"):
            voisin.faiss.install()
    """)


LANGCHAIN = """
import sys, warnings, zlib
import faiss, numpy as np
with warnings.catch_warnings(record=True):  # It announces its deprecations.
    from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings

class Hashed(Embeddings):
    def embed_query(self, text):
        return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(16).tolist()
    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

def store_of(numbers, **options):
    texts, tags = [f"text {n}" for n in numbers], [{"odd": n % 2} for n in numbers]
    return FAISS.from_texts(texts, Hashed(), tags, [f"id {n}" for n in numbers], **options)

def show(store):
    for options in ({}, {"filter": {"odd": 1}}, {"k": 99}):
        found = store.similarity_search_with_score("text 12", **options)
        print([(document.id, round(float(score), 2)) for document, score in found])
    print([document.id for document in store.max_marginal_relevance_search("text 7")])

assert faiss.__name__ == sys.argv[1]
trust = {"allow_dangerous_deserialization": True}
for options in ({}, {"normalize_L2": True}, {"distance_strategy": "MAX_INNER_PRODUCT"}):
    store = store_of(range(20), **options)
    store.add_texts(["one more"], ids=["extra"])
    store.delete(["id 3", "id 7"])
    store.merge_from(store_of(range(20, 30), **options))
    show(store)
    store.save_local(faiss.__name__)
    show(FAISS.load_local(faiss.__name__, Hashed(), **trust, **options))
    show(FAISS.deserialize_from_bytes(store.serialize_to_bytes(), Hashed(), **trust, **options))
show(FAISS.load_local("faiss", Hashed(), **trust, **options))
"""


def test_langchains_store_behaves_as_it_does_on_faiss():
    framework("faiss")
    framework("langchain_community")
    pathlib.Path("store.py").write_text(textwrap.dedent(LANGCHAIN))
    expected = run_python("store.py", "faiss")
    assert "[('id 12', 0.0)" in expected
    assert "'id 7'" not in expected
    assert run_python("-m", "voisin.faiss", "store.py", "voisin.faiss") == expected
