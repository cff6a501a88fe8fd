/* Building graphs on the suite's device, and measuring their walks on a CPU. */
#ifndef TESTS_CONFORMANCE_WALKS_H
#define TESTS_CONFORMANCE_WALKS_H

#include "conformance/model.h"

/* A software GPU takes seconds for each build, so it runs only the tests of what a GPU does itself.
 */
void skip_on_software(void);

/* Rows that vary in 8 directions alone, as real ones vary in few. */
table smooth(int64_t count, int64_t dim);

voisin_index *graph_of(voisin_device *on, voisin_index_params params, voisin_array rows);

/* Releases the index, and returns it as it is on a CPU. */
voisin_index *on_cpu(voisin_index *index);

/* Against the scan, which other tests hold to a brute force. No result may be missing or repeated,
 * and a row that both find has the same distance in each. */
double recall_against_scan(voisin_index *index, voisin_search_params params);

/* The same, of a search that must score under half as many rows as a scan would. */
double recall_of_walk(voisin_index *index, voisin_search_params params);

void remove_ids(voisin_index *index, id_list ids);

#endif
