/* A search in which each query has its own candidates: a row of a matrix of ids. A CPU scores a few
 * whole rows where they are. Otherwise each query's candidates become its filter. */
#include "base/alloc.h"
#include "base/checked.h"
#include "kernels/grid.h"
#include "runtime/buffer.h"
#include "search/filtered.h"

/* Scoring a row exactly takes about as long as screening this many. */
#define RERANK_COST 32
/* A step takes queries until they have this many candidates. */
#define STEP_CANDIDATES ((int64_t)1 << 16)

static voisin_status run_as_filters(vs_request request, const vs_store *store,
                                    voisin_stream *stream, voisin_buffer **scratch)
{
    voisin_array ids = request.candidates;
    voisin_filter **filters = vs_calloc((size_t)ids.rows, sizeof(voisin_filter *));
    if (!filters)
        return VOISIN_ERROR_MEMORY;
    voisin_status status = VOISIN_OK;
    for (int64_t i = 0; i < ids.rows && status == VOISIN_OK; i++)
        status = voisin_filter_from_ids(vs_row_at(&ids, i), ids.cols, &filters[i]);
    request.filters = filters;
    if (status == VOISIN_OK)
        status = vs_filtered_run(&request, store, stream, scratch);
    for (int64_t i = 0; i < ids.rows; i++)
        voisin_filter_release(filters[i]);
    free(filters);
    return status;
}

/* Lists, codes and graphs have an effort, which a filter's plan respects. */
static bool rerank_pays(const vs_request *request, const vs_store *store,
                        const voisin_device *device)
{
    const vs_rows *rows = &store->rows;
    return device->info.kind == VOISIN_DEVICE_CPU && !rows->centroids && !rows->graph.degree &&
           !vs_codec_is_packed(store->codec) && rows->metric != VOISIN_METRIC_HAMMING &&
           !request->counts && !request->queries.on_host && !request->ids.on_host &&
           !request->distances.on_host &&
           VS_MAX(request->candidates.cols, request->k) <= vs_store_count(store) / RERANK_COST;
}

typedef struct reranking {
    const vs_request *request;
    const vs_store *store;
    voisin_stream *stream;
    uint32_t *listed; /* A set of rows, which is empty between queries. */
    /* The rows of a step's queries, each query's followed by -1. */
    vs_row_list rows;
} reranking;

/* Adds the query's rows to the step's. An id may be given twice, and may have several rows. */
static voisin_status list_rows(reranking *r, int64_t query)
{
    const int64_t *ids = vs_row_at(&r->request->candidates, query);
    int64_t first = r->rows.count, kept = first;
    for (int64_t i = 0; i < r->request->candidates.cols; i++) {
        if (ids[i] != -1)
            VS_TRY(vs_store_rows_of(r->store, r->stream, ids[i], &r->rows));
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list with rows has memory */
        for (int64_t at = kept; at < r->rows.count; at++) {
            int32_t row = r->rows.rows[at];
            r->rows.rows[kept] = row;
            kept += !(r->listed[row / 32] >> row % 32 & 1);
            r->listed[row / 32] |= 1u << row % 32;
        }
        r->rows.count = kept;
    }
    for (int64_t at = first; at < kept; at++)
        r->listed[r->rows.rows[at] / 32] = 0;
    return vs_row_list_add(&r->rows, -1);
}

/* Reranks the listed rows of a part of the request. No query has more than `width`. */
static voisin_status rerank_listed(const reranking *r, vs_request part, int64_t width)
{
    const vs_grid_kernels *kernels = vs_kernels_of(r->stream->device)->grid;
    int64_t count = part.queries.array.rows;
    vs_rows whole = r->store->rows;
    whole.screen = NULL;
    whole.segment_count = 0;
    vs_rerank rerank = {
        .rows = &whole,
        .queries = part.queries.array,
        .output = {part.form, part.k, part.radius, .ids = part.ids.array,
                   .distances = part.distances.array, .epilogue = part.epilogue},
    };
    size_t end = 0, bytes = kernels->rerank_bytes(r->stream->device, &rerank);
    vs_size_take(&end, 1, bytes);
    size_t settled = vs_size_take(&end, (size_t)count, sizeof(int32_t));
    size_t candidates = vs_size_take(&end, (size_t)count, (size_t)width * sizeof(int32_t));
    voisin_buffer *buffer = NULL;
    VS_TRY(vs_buffer_pooled(r->stream, end, &buffer));
    rerank.settled = vs_array_at(buffer, settled, VOISIN_TYPE_I32, count, 1);
    rerank.candidates = vs_array_at(buffer, candidates, VOISIN_TYPE_I32, count, width);
    const int32_t *from = r->rows.rows;
    for (int64_t query = 0; query < count; query++) {
        int32_t *to = vs_row_at(&rerank.candidates, query);
        for (int64_t i = 0; i < width; i++) {
            to[i] = *from;
            from += *from >= 0;
        }
        from++;
    }
    voisin_status status = kernels->rerank(r->stream, &rerank, (voisin_range){buffer, 0, bytes});
    voisin_buffer_release(buffer, r->stream);
    return status;
}

static voisin_status rerank_all(reranking *r)
{
    const vs_request *request = r->request;
    int64_t total = request->queries.array.rows;
    for (int64_t first = 0, end = 0; first < total; first = end) {
        int64_t width = VS_MAX(request->k, request->candidates.cols);
        for (r->rows.count = 0; end < total && (end - first) * width < STEP_CANDIDATES; end++) {
            int64_t before = r->rows.count;
            VS_TRY(list_rows(r, end));
            int64_t own = r->rows.count - before - 1;
            /* A query with far more rows than the others would widen them all. */
            if (end > first && (end - first) * own > 2 * STEP_CANDIDATES)
                break;
            width = VS_MAX(width, own);
        }
        VS_TRY(rerank_listed(r, vs_request_slice(request, first, end - first), width));
        VS_TRY(vs_progress_report(&request->progress, NULL, end, total));
    }
    return VOISIN_OK;
}

voisin_status vs_candidates_run(const vs_request *request, const vs_store *store,
                                voisin_stream *stream, voisin_buffer **scratch)
{
    if (request->queries.array.rows == 0)
        return VOISIN_OK;
    if (!rerank_pays(request, store, stream->device))
        return run_as_filters(*request, store, stream, scratch);
    reranking r = {request, store, stream,
                   .listed = vs_calloc(vs_set_bytes(store->rows.stored.rows), 1)};
    voisin_status status = r.listed ? rerank_all(&r) : VOISIN_ERROR_MEMORY;
    free(r.listed);
    free(r.rows.rows);
    return status;
}
