/* Results are the same with either screen, so the choice affects only time and memory. It comes
 * from counts, and not from timing. */
#include "search/coarse.h"

#include "runtime/stream.h"
#include "search/request.h"

#define TRIAL_QUERIES 192
#define TRIAL_K 11 /* Each query finds itself too. */

static voisin_status search_for(const vs_store *store, voisin_stream *stream, voisin_array queries,
                                voisin_search_counts *counts)
{
    vs_request request = {.queries = vs_operand_own(queries),
                          .k = TRIAL_K,
                          .by_number = true,
                          .scratch_limit = VS_DEFAULT_SCRATCH,
                          .counts = counts,
                          .scanner = vs_flat_scanner(stream->device, &store->rows)};
    voisin_buffer *scratch = NULL;
    voisin_status status =
        vs_request_run(&request, &(vs_store){.rows = store->rows}, stream, &scratch);
    voisin_buffer_release(scratch, stream);
    return status;
}

/* The rows beyond the k-th that a search reranks, on average. Removed rows count like any other. */
static voisin_status count_surplus(const vs_store *store, voisin_stream *stream, int64_t *surplus)
{
    voisin_array queries = store->rows.stored;
    queries.stride *= (size_t)(queries.rows / TRIAL_QUERIES);
    queries.rows = TRIAL_QUERIES;
    voisin_search_counts counts = {0};
    VS_TRY(search_for(store, stream, queries, &counts));
    *surplus = (int64_t)(counts.reranked + counts.fallback) / TRIAL_QUERIES - TRIAL_K;
    return VOISIN_OK;
}

static voisin_status remake(vs_store *draft, voisin_stream *stream, bool coarse)
{
    draft->rows.coarse = coarse;
    draft->stale |= VS_DERIVED_SCREEN;
    return vs_store_update_screen(draft, stream, 0);
}

static bool is_tried(const voisin_device *device, int64_t limit)
{
    return device->coarse ? device->coarse > 0 && limit >= 0 : limit > 0;
}

void vs_foresee_screen(vs_store *draft, const voisin_device *device, int64_t capacity)
{
    vs_coarse_limiter *limit_of = vs_kernels_of(device)->coarse_limit;
    vs_rows full = draft->rows;
    full.stored.rows = full.capacity = capacity;
    if (limit_of && !draft->rows.screen)
        draft->rows.coarse = is_tried(device, limit_of(device, &full));
}

voisin_status vs_update_best_screen(vs_store *draft, voisin_stream *stream, int64_t first)
{
    const voisin_device *device = stream->device;
    vs_coarse_limiter *limit_of = vs_kernels_of(device)->coarse_limit;
    if (!limit_of || !(draft->stale & VS_DERIVED_SCREEN))
        return vs_store_update_screen(draft, stream, first);
    int64_t limit = limit_of(device, &draft->rows), surplus = 0;
    bool coarse = is_tried(device, limit);
    VS_TRY(remake(draft, stream, coarse));
    if (!coarse || device->coarse)
        return VOISIN_OK;
    voisin_status status = count_surplus(draft, stream, &surplus);
    if (status == VOISIN_OK && surplus > limit)
        status = remake(draft, stream, false);
    return status == VOISIN_ERROR_MEMORY ? remake(draft, stream, true) : status;
}
