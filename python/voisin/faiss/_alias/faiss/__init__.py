"""What `import faiss` finds after `voisin.faiss.install()`. It puts that package in its place."""

import sys

import voisin.faiss

sys.modules["faiss"] = voisin.faiss
sys.modules["faiss.contrib"] = voisin.faiss.contrib
# FAISS keeps its names in one of these, by instruction set, and its pickles say which.
for name in ("", "_avx2", "_avx512", "_avx512_spr", "_sve"):
    sys.modules[f"faiss.swigfaiss{name}"] = voisin.faiss
sys.modules["faiss.loader"] = voisin.faiss
