/* Checking a graph's structure, as its saved file shows it. */
#ifndef TESTS_CONFORMANCE_GRAPHS_H
#define TESTS_CONFORMANCE_GRAPHS_H

#include "conformance/suite.h"

/* Fails the test unless the file loads, no row points to itself or twice to another, and every row
 * can be reached from an entry. Returns the number of entries, which is 0 for shards or for no
 * rows. */
int64_t assert_sound_graph(voisin_index *index);

/* The share of the edges in either graph that both have. They are of the same shape. */
double shared_edges(voisin_index *one, voisin_index *other);

#endif
