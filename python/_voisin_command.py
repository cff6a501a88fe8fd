"""Starts the `voisin` program of the wheel. It is outside the package so as not to import NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "voisin", "voisin")
    os.execv(program, ["voisin", *sys.argv[1:]])
