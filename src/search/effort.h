/* How many lists a filtered search probes, if its effort is to follow the filter. That depends on
 * nothing but the allowed rows, so a query's results are the same in any batch. */
#ifndef VS_SEARCH_EFFORT_H
#define VS_SEARCH_EFFORT_H

#include "search/request.h"

/* Gathering a row and reading it back takes about as long as this many reads of a row's screen. */
#define VS_GATHER_COST 16

/* Decoded grid codes would give other distances than the codes' own estimates. */
static inline bool vs_rows_can_be_gathered(const vs_rows *rows)
{
    return !rows->grid.bits || rows->refined;
}

/* What is known of the rows that a filter allows. */
typedef struct vs_allowance {
    int64_t count;
    int64_t denied; /* The other rows or, if a larger subset has exceptions, those alone. */
    /* Optional. They may count `uncounted` rows that are not allowed. */
    const vs_list_sizes *sizes;
    int64_t uncounted;
    int64_t cleared; /* As vs_cleared_rows gives it. */
} vs_allowance;

/* The denied rows of those lists that have far fewer allowed rows than chance would leave them. */
int64_t vs_cleared_rows(const vs_list_sizes *allowed, const vs_store *store);

/* Whether the rows are so few that the search should visit them all. */
bool vs_allows_few(const vs_request *request, const vs_store *store, vs_allowance allowed);

int64_t vs_filtered_nprobe(const vs_request *request, const vs_store *store, vs_allowance allowed);

#endif
