"""Making `import faiss` find this package."""

import importlib
import os
import sys

from voisin._errors import Error

_ALIAS = os.path.join(os.path.dirname(__file__), "_alias")


def install() -> None:
    """Makes `import faiss` give `voisin.faiss`, here and in Python processes started from here.

    It puts a folder first on `sys.path` and on `PYTHONPATH`. Call it before FAISS is imported.
    """
    if sys.modules.get("faiss") not in (None, sys.modules["voisin.faiss"]):
        raise Error("FAISS itself is already imported: call voisin.faiss.install() before that")
    sys.path[:] = [_ALIAS, *(entry for entry in sys.path if entry != _ALIAS)]
    inherited = os.environ.get("PYTHONPATH")
    others = (
        [entry for entry in inherited.split(os.pathsep) if entry != _ALIAS] if inherited else []
    )
    os.environ["PYTHONPATH"] = os.pathsep.join([_ALIAS, *others])
    sys.modules.pop("faiss", None)
    importlib.import_module("faiss")
