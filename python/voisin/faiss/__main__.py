"""Runs a program with `import faiss` giving `voisin.faiss`."""

import argparse
import os
import runpy
import sys

from voisin.faiss import install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m voisin.faiss", description=__doc__)
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.PARSER, help="a script, and its arguments")
    options = parser.parse_args()
    sys.argv[:] = options.program
    program = sys.argv[0]
    if options.module:
        install()
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not os.path.exists(program):
        parser.error(f"{program}: no such file")
    if not getattr(sys.flags, "safe_path", False) and not sys.flags.isolated:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    install()
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
