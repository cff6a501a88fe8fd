/* A list of results that can grow, on the host or on a device. A radius search assembles its
 * matches in these. */
#ifndef VS_SEARCH_RESULT_LIST_H
#define VS_SEARCH_RESULT_LIST_H

#include "arrays/operand.h"

/* The caller sets `stream`, `on_device` and `rounds`, and zeros the rest. */
typedef struct vs_result_list {
    voisin_stream *stream;
    bool on_device; /* The arrays are in buffers. Otherwise they are from malloc. */
    int64_t count;
    /* Distances are rounded to float32. Otherwise they are float64, which keeps values beyond that
     * type's range. Only for a list on the host that is not appended to another. */
    bool rounds;
    /* One column each, whose rows are the capacity. */
    voisin_array ids, distances;
} vs_result_list;

/* `length` results of a list from `start` on. A negative length counts as 0. */
typedef struct vs_result_run {
    int64_t start, length;
} vs_result_run;

/* Makes the capacity at least `capacity`, and keeps the first `count` results. */
voisin_status vs_result_list_reserve(vs_result_list *list, int64_t capacity);

void vs_result_list_free(vs_result_list *list);

/* The start of one of the list's arrays, as a matrix. */
vs_operand vs_result_matrix(const vs_result_list *list, voisin_array column, int64_t rows,
                            int64_t cols);

/* The list holds a search's k results for each of `queries` queries. Gives each query the run of
 * its results that are not missing. */
voisin_status vs_result_list_measure(const vs_result_list *list, int64_t queries, int64_t k,
                                     vs_result_run *runs);

/* Appends runs of another list with the same stream. It may return with work still queued. */
voisin_status vs_result_list_append(vs_result_list *to, const vs_result_list *from,
                                    const vs_result_run *runs, int64_t count);

#endif
