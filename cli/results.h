/* The results of a search, on the host. */
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include "input.h"

/* Either k results for each query or, with `offsets`, one column of them all. */
typedef struct cli_results {
    voisin_array ids, distances;
    voisin_array offsets;
} cli_results;

/* Each fills zeroed results, to be freed after a failure too. `remedy` is for a lack of memory. */
cli_status cli_results_create(cli_results *results, int64_t queries, int64_t k, const char *remedy);
cli_status cli_results_copy(cli_results *results, const voisin_matches *matches);

/* Gives each query as many results as the one with the most, the rest of them missing. */
cli_status cli_results_pad(cli_results *padded, const cli_results *ragged, voisin_metric metric);

/* Takes each row of `base` out of its own results. Where there are k of them, one goes anyway. */
void cli_results_drop_selves(cli_results *results, const cli_input *base, voisin_metric metric);

void cli_results_free(cli_results *results);

#endif
