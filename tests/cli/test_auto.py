"""Building an Auto index, and giving a saved index a recall and queries to measure it with."""

import numpy as np
from support import build, info, neighbours, random_rows, save, search


def test_auto_needs_no_knobs_and_says_what_it_chose():
    base, queries = save("a.npy", random_rows(300, 6)), save("q.npy", random_rows(9, 6, seed=1))
    build(base, "--index", "auto", "--recall", 0.9, "-o", "a.voisin")
    fields = info("a.voisin")
    assert (fields["index"], fields["layout"]) == ("Auto", "Flat, for a recall of 0.9")
    assert (
        neighbours("a.voisin", queries, "-k", 5)[0] == neighbours(base, queries, "-k", 5)[0]
    ).all()
    assert "this one is Auto" in search("a.voisin", "-k", 1, "--nprobe", 2, status=2).stderr


def test_a_recall_and_queries_set_the_effort_of_a_saved_index():
    rows = np.repeat(random_rows(100, 16), 50, axis=0) + random_rows(5000, 16, seed=1) / 8
    base, queries = save("a.npy", rows), save("q.npy", random_rows(200, 16, seed=2))
    build(base, "--index", "IVF32,Flat", "--recall", 0.8, "-o", "a.voisin")
    build("a.voisin", queries, "-o", "b.voisin")
    build("b.voisin", "--recall", 0.99, "-o", "c.voisin")
    low, tuned, high = (int(info(f"{name}.voisin")["nprobe"].split()[0]) for name in "abc")
    assert low < tuned < high
