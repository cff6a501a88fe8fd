/* Searching a store that has whole rows beside its codes. */
#ifndef VS_SEARCH_REFINE_H
#define VS_SEARCH_REFINE_H

#include "search/request.h"

/* Whether a statistical bound ends the rerank, so that it may miss a row. */
static inline bool vs_cuts_rerank_short(const vs_request *request, const vs_store *store)
{
    return store->rows.refined && request->recall < 1;
}

/* refine.c */

/* As vs_request_run, and waits. */
voisin_status vs_refined_run(const vs_request *request, const vs_store *store,
                             voisin_stream *stream, voisin_buffer **scratch);

/* pieces.c */

/* An exact search of the whole rows that makes no use of the codes. It copies the rows to the
 * device a piece at a time, and waits. The request may not have `own_filters`. */
voisin_status vs_pieces_run(const vs_request *request, const vs_store *store, voisin_stream *stream,
                            voisin_buffer **scratch);

#endif
