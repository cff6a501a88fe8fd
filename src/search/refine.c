/* A scan of the codes gives each query its candidates: the rows with the best bounds. Those are
 * reranked from the whole rows, on whichever device has them, until a bound rules out the rest. A
 * query that runs out of candidates first is searched again, for more of them.
 *
 * The device that has the whole rows is called the "holder". It is the index's own device, or a CPU
 * if the rows are on the host. */
#include "search/refine.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "runtime/stream.h"

#define GROWTH 8 /* Each search of a query has this many times the candidates of the last. */
/* A query that needs more candidates than this many, and than this share of the rows, is searched
 * without the codes. */
#define MANY_CANDIDATES 4096
#define MANY_SHARE 32
/* A candidate adds about a tenth of the time of scoring this many rows of codes. */
#define ROWS_PER_CANDIDATE 512
/* Scanning a row for a batch of queries takes about as long as reranking this many candidates. */
#define SCAN_COST 4
/* With rows on the host, a batch is cut into parts. So that tiles are not left empty, a part gives
 * each list this many queries, unless it has FULL_PART queries already.
 */
#define QUERIES_PER_LIST 384
#define FULL_PART 2500
#define MOST_PARTS 6

typedef struct refinement {
    const vs_store *store;
    voisin_stream *stream, *holder;
    voisin_buffer **scratch;
    vs_rows whole;
    int64_t scanned; /* About how many rows' codes a query scores. */
    float caution;   /* As in vs_scan. */
    bool exact;      /* The results are those of a scan of all the whole rows. */
} refinement;

/* An estimate's error is about normally distributed, with a standard deviation of 1 / sqrt(dim) of
 * the proven bound. A row is lost only if its error is more deviations than these, and more again
 * by its lead over the k-th row. At 8 bits the proven bound is tight enough to use always. */
static float caution_for(vs_grid grid, double recall)
{
    if (recall >= 1 || grid.bits == 8)
        return 1;
    float deviations = recall <= 0.97 ? 2 : recall <= 0.995 ? 2.75f : 4;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    float caution = fminf(deviations / sqrtf((float)VS_MAX(grid.dim - 1, 1)), 1);
    vs_float_mode_leave(&callers);
    return caution;
}

/* Enough for most queries on real data. It affects only the time. */
static int64_t first_depth(const refinement *s, int64_t k)
{
    int bits = s->store->rows.grid.bits;
    if (bits == 8)
        return vs_round_up(k + k / 2 + 16, 16);
    if (bits == 4 && s->caution < 1)
        return vs_round_up(k + k / 2 + 16, 16);
    /* The need varies widely among queries, and the longer a scan, the more a second one costs. */
    bool proven = s->caution >= 1;
    int64_t usual = proven ? 6 * k + 64 : (bits == 1 ? 6 : 4) * k + 80;
    return vs_round_up(usual + VS_MIN(s->scanned / ROWS_PER_CANDIDATE, usual << proven), 16);
}

/* An array of the holder's, as the index's device sees it. */
static vs_operand for_device(const refinement *s, voisin_array array)
{
    return vs_operand_for(s->stream->device, vs_operand_own(array));
}

static voisin_array in_scratch(voisin_buffer *buffer, size_t *end, voisin_type type, int64_t rows,
                               int64_t cols)
{
    size_t offset = vs_size_take(end, (size_t)rows, (size_t)cols * voisin_type_size(type));
    if (buffer)
        return type ? vs_array_at(buffer, offset, type, rows, cols) : (voisin_array){0};
    voisin_array shape = vs_array_shape(type, cols);
    shape.rows = rows;
    return shape;
}

/* An operand as the holder can use it: in place, or a copy of it in the buffer. */
static voisin_array held(const refinement *s, voisin_buffer *buffer, size_t *end, vs_operand given)
{
    vs_operand seen = s->holder == s->stream ? given : vs_operand_for(s->holder->device, given);
    const voisin_array *array = &seen.array;
    return seen.on_host ? in_scratch(buffer, end, array->type, array->rows, array->cols) : *array;
}

/* How many of a batch's queries have their candidates at the holder at a time. A smaller batch
 * never has more. */
static int64_t part_queries(const refinement *s, const vs_request *request)
{
    int64_t total = request->queries.array.rows;
    if (s->holder == s->stream)
        return total;
    const voisin_device *device = s->stream->device;
    double per_report =
        vs_kernels_of(device)->work_per_report / vs_request_work(request, &s->store->rows, device);
    int64_t lists = s->store->rows.centroids->stored.rows;
    int64_t fewest =
        VS_MIN(QUERIES_PER_LIST * lists / VS_MAX(request->routing.nprobe, 1), FULL_PART);
    int64_t step = VS_MIN(VS_MAX(vs_div_up(total, MOST_PARTS), fewest), total);
    return (double)step > per_report ? (int64_t)per_report + 1 : step;
}

/* Lays out the holder's arrays for a request, and returns their bytes. `buffer` may be NULL. */
static size_t lay_out(const refinement *s, const vs_request *request, int64_t depth,
                      voisin_buffer *buffer, vs_rerank *rerank, voisin_range *own)
{
    int64_t count = part_queries(s, request);
    bool reads_ids = s->holder != s->stream && s->store->rows.ids.type;
    size_t end = 0;
    *rerank = (vs_rerank){
        .rows = &s->whole,
        .output = {request->form, request->k, request->radius, .epilogue = request->epilogue}};
    rerank->queries = held(s, buffer, &end, request->queries);
    rerank->output.ids = held(s, buffer, &end, request->ids);
    rerank->output.distances = held(s, buffer, &end, request->distances);
    rerank->candidates = in_scratch(buffer, &end, VOISIN_TYPE_I32, count, depth);
    rerank->bounds = in_scratch(buffer, &end, VOISIN_TYPE_F64, count, depth);
    rerank->candidate_ids =
        in_scratch(buffer, &end, reads_ids ? VOISIN_TYPE_I64 : VOISIN_TYPE_NONE, count, depth);
    rerank->settled = in_scratch(buffer, &end, VOISIN_TYPE_I32, rerank->queries.rows, 1);
    size_t bytes = vs_kernels_of(s->holder->device)->grid->rerank_bytes(s->holder->device, rerank);
    *own = (voisin_range){buffer, vs_size_take(&end, 1, bytes), bytes};
    return end;
}

static voisin_status find_candidates(const refinement *s, vs_request request,
                                     voisin_array candidates, voisin_array bounds)
{
    request.k = candidates.cols;
    request.ids = vs_operand_own(candidates);
    request.distances = vs_operand_own(bounds);
    request.epilogue = (vs_epilogue){0};
    request.by_number = true;
    request.caution = s->caution;
    return vs_request_run(&request, s->store, s->stream, s->scratch);
}

/* For a holder that is a CPU, when the ids are on a GPU. */
static voisin_status read_candidate_ids(const refinement *s, const vs_rerank *rerank)
{
    int64_t total = rerank->candidates.rows * rerank->candidates.cols;
    const int32_t *candidates = rerank->candidates.data;
    int32_t *rows = vs_realloc(NULL, (size_t)total, sizeof *rows);
    if (!rows)
        return VOISIN_ERROR_MEMORY;
    for (int64_t i = 0; i < total; i++)
        rows[i] = VS_MAX(candidates[i], 0);
    voisin_status status = vs_store_read_column(s->store, s->stream, VS_COLUMN_IDS, rows, 0, total,
                                                rerank->candidate_ids.data);
    free(rows);
    return status;
}

/* Copies between a caller's operand and the holder's array for it, unless they are the same. */
static voisin_status exchange(const refinement *s, vs_operand given, voisin_array copy, bool back)
{
    if (!copy.type || copy.data == given.array.data)
        return VOISIN_OK;
    vs_operand own = for_device(s, copy);
    return vs_operand_copy(s->stream, back ? given : own, back ? own : given);
}

/* The arrays of candidates are for one part, so each part uses them from their start. */
static vs_rerank rerank_slice(vs_rerank rerank, int64_t first, int64_t count)
{
    voisin_array *arrays[] = {&rerank.candidates, &rerank.bounds,     &rerank.candidate_ids,
                              &rerank.queries,    &rerank.output.ids, &rerank.output.distances,
                              &rerank.settled};
    for (size_t i = 0; i < VS_COUNT(arrays); i++)
        *arrays[i] = vs_array_slice(*arrays[i], i < 3 ? 0 : first, count);
    return rerank;
}

static voisin_status run_rerank(const refinement *s, const vs_rerank *rerank, voisin_range own)
{
    return vs_kernels_of(s->holder->device)->grid->rerank(s->holder, rerank, own);
}

/* The GPU scans for one part of the queries while the host reranks the part before. `candidates`
 * and `bounds` are on the GPU, with a row for each query of a part. */
static voisin_status overlap(const refinement *s, vs_request request, const vs_rerank *rerank,
                             voisin_range own, voisin_array candidates, voisin_array bounds)
{
    const vs_progress progress = request.progress;
    request.progress.callback.report = NULL; /* A scan would wait for its work, to report. */
    int64_t total = rerank->queries.rows;
    vs_rerank part = rerank_slice(*rerank, 0, 0);
    for (int64_t first = 0; first < total; first += part.queries.rows) {
        int64_t count = VS_MIN(candidates.rows, total - first);
        candidates = vs_array_slice(candidates, 0, count);
        bounds = vs_array_slice(bounds, 0, count);
        VS_TRY(find_candidates(s, vs_request_slice(&request, first, count), candidates, bounds));
        if (first > 0)
            VS_TRY(run_rerank(s, &part, own));
        part = rerank_slice(*rerank, first, count);
        VS_TRY(vs_array_read(s->stream, part.candidates.data, candidates));
        VS_TRY(vs_array_read(s->stream, part.bounds.data, bounds));
        if (part.candidate_ids.type)
            VS_TRY(read_candidate_ids(s, &part));
        VS_TRY(vs_progress_report(&progress, NULL, first + count, total));
    }
    return run_rerank(s, &part, own);
}

static voisin_status scan_and_rerank(const refinement *s, const vs_request *request,
                                     const vs_rerank *rerank, voisin_range own)
{
    if (s->holder == s->stream) {
        VS_TRY(find_candidates(s, *request, rerank->candidates, rerank->bounds));
        return run_rerank(s, rerank, own);
    }
    int64_t step = rerank->candidates.rows, depth = rerank->candidates.cols;
    voisin_array candidates = {0}, bounds = {0};
    voisin_status status = VOISIN_ERROR_MEMORY;
    for (; status == VOISIN_ERROR_MEMORY && step > 0; step /= 2) {
        status = vs_array_create(s->stream, VOISIN_TYPE_I32, step, depth, &candidates);
        if (status == VOISIN_OK)
            status = vs_array_create(s->stream, VOISIN_TYPE_F64, step, depth, &bounds);
        if (status == VOISIN_OK)
            status = overlap(s, *request, rerank, own, candidates, bounds);
        voisin_buffer_release(candidates.buffer, s->stream);
        voisin_buffer_release(bounds.buffer, s->stream);
        candidates.buffer = bounds.buffer = NULL;
    }
    return status;
}

/* Lists the queries that are not settled at the start of `pending`, and counts them. */
static voisin_status rerank_candidates(const refinement *s, const vs_request *request,
                                       vs_rerank *rerank, voisin_range own, int32_t *pending,
                                       int64_t *count)
{
    VS_TRY(exchange(s, request->queries, rerank->queries, false));
    voisin_status status = vs_counts_open(request, s->holder, &rerank->counts);
    if (status == VOISIN_OK)
        status = scan_and_rerank(s, request, rerank, own);
    VS_TRY(vs_counts_close(request, s->holder, rerank->counts, status));
    *count = 0;
    VS_TRY(vs_array_read(s->holder, pending, rerank->settled));
    for (int32_t query = 0; query < rerank->settled.rows; query++)
        if (!pending[query])
            pending[(*count)++] = query;
    return VOISIN_OK;
}

/* The arrays for searching some of a batch's queries again. */
typedef struct retry {
    voisin_array indices, queries; /* The holder's. */
    voisin_array outputs[2]; /* Likewise: a row for every query, and then one for each retry. */
    voisin_array device_indices, filters[2];
} retry;

static voisin_status gather(voisin_stream *stream, voisin_array from, voisin_array indices,
                            voisin_array *to)
{
    VS_TRY(vs_array_create(stream, from.type, indices.rows, from.cols, to));
    return vs_rows_deliver(stream, (vs_move){.from = from, .indices = indices},
                           vs_operand_own(*to));
}

static voisin_status gather_filters(const refinement *s, vs_request *request,
                                    const int32_t *pending, int64_t count, retry *arrays)
{
    voisin_range *ranges[] = {&request->own_filters, &request->routing.own_filters};
    VS_TRY(vs_indices_create(s->stream, pending, count, &arrays->device_indices));
    for (int i = 0; i < 2 && ranges[i]->size; i++) {
        voisin_array all = vs_array_at(ranges[i]->buffer, ranges[i]->offset, VOISIN_TYPE_I32,
                                       (int64_t)(ranges[i]->size / sizeof(vs_query_filter)),
                                       sizeof(vs_query_filter) / sizeof(int32_t));
        VS_TRY(gather(s->stream, all, arrays->device_indices, &arrays->filters[i]));
        *ranges[i] = vs_range_all(arrays->filters[i].buffer);
    }
    return VOISIN_OK;
}

static voisin_status search_at(const refinement *s, const vs_request *request, int64_t depth);

/* Replaces the pending queries' rows of the rerank's outputs. `places` has space for a number for
 * each query. */
/* NOLINTNEXTLINE(misc-no-recursion): each level has 8 times the candidates, up to all the rows */
static voisin_status search_again(const refinement *s, vs_request request, const vs_rerank *rerank,
                                  const int32_t *pending, int64_t count, int32_t *places,
                                  retry *arrays)
{
    int64_t total = rerank->queries.rows;
    const voisin_array *outputs[] = {&rerank->output.ids, &rerank->output.distances};
    vs_operand *redirected[] = {&request.ids, &request.distances};
    VS_TRY(vs_indices_create(s->holder, pending, count, &arrays->indices));
    VS_TRY(gather(s->holder, rerank->queries, arrays->indices, &arrays->queries));
    request.queries = for_device(s, arrays->queries);
    if (request.own_filters.size)
        VS_TRY(gather_filters(s, &request, pending, count, arrays));
    for (int i = 0; i < 2; i++) {
        if (!outputs[i]->type)
            continue;
        VS_TRY(vs_array_create(s->holder, outputs[i]->type, total + count, request.k,
                               &arrays->outputs[i]));
        VS_TRY(vs_rows_deliver(s->holder, (vs_move){.from = *outputs[i]},
                               vs_operand_own(vs_array_slice(arrays->outputs[i], 0, total))));
        *redirected[i] = for_device(s, vs_array_slice(arrays->outputs[i], total, count));
    }
    request.progress.from = request.progress.to;
    VS_TRY(search_at(s, &request, rerank->candidates.cols * GROWTH));

    for (int32_t query = 0; query < total; query++)
        places[query] = query;
    for (int64_t i = 0; i < count; i++)
        places[pending[i]] = (int32_t)(total + i);
    voisin_buffer_release(arrays->indices.buffer, s->holder);
    arrays->indices.buffer = NULL;
    VS_TRY(vs_indices_create(s->holder, places, total, &arrays->indices));
    for (int i = 0; i < 2; i++)
        VS_TRY(vs_rows_deliver(s->holder,
                               (vs_move){.from = arrays->outputs[i], .indices = arrays->indices},
                               (vs_operand){.array = *outputs[i]}));
    return VOISIN_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level has 8 times the candidates, up to all the rows */
static voisin_status search_batch(const refinement *s, const vs_request *request, int64_t depth,
                                  voisin_buffer *buffer, int32_t *numbers)
{
    vs_rerank rerank;
    voisin_range own;
    lay_out(s, request, depth, buffer, &rerank, &own);
    int64_t pending = 0;
    VS_TRY(rerank_candidates(s, request, &rerank, own, numbers, &pending));
    if (pending && depth <= s->store->rows.stored.rows) {
        retry arrays = {0};
        voisin_status status =
            search_again(s, *request, &rerank, numbers, pending, numbers + pending, &arrays);
        const voisin_array all[] = {arrays.indices,    arrays.queries,        arrays.outputs[0],
                                    arrays.outputs[1], arrays.device_indices, arrays.filters[0],
                                    arrays.filters[1]};
        for (size_t i = 0; i < VS_COUNT(all); i++)
            voisin_buffer_release(all[i].buffer, s->stream);
        VS_TRY(status);
    }
    VS_TRY(exchange(s, request->ids, rerank.output.ids, true));
    return exchange(s, request->distances, rerank.output.distances, true);
}

/* If the search is exact, either way gives the same results. Otherwise the choice must not depend
 * on the other queries, nor on whether they share a filter. */
static bool scan_pays(const refinement *s, const vs_request *request, int64_t depth)
{
    int64_t rows = s->store->rows.stored.rows;
    if (request->own_filters.size || (request->among.buffer && !s->exact) ||
        depth / GROWTH < first_depth(s, request->k))
        return false;
    /* A CPU reranks all the rows of a few lists sooner than it scans those of every list. */
    if (!s->exact && s->stream->device->info.kind == VOISIN_DEVICE_CPU &&
        s->scanned <= rows / MANY_SHARE)
        return false;
    return (depth > MANY_CANDIDATES && depth > rows / MANY_SHARE) ||
           (s->exact && request->queries.array.rows > SCAN_COST * rows / depth);
}

/* Searches with `depth` candidates for each query, in batches that fit the scratch limit. */
/* NOLINTNEXTLINE(misc-no-recursion): each level has 8 times the candidates, up to all the rows */
static voisin_status search_at(const refinement *s, const vs_request *request, int64_t depth)
{
    if (scan_pays(s, request, depth))
        return vs_pieces_run(request, s->store, s->stream, s->scratch);
    depth = VS_MAX(VS_MIN(depth, s->store->rows.stored.rows + 1), request->k);
    vs_rerank rerank;
    voisin_range own;
    int64_t total = request->queries.array.rows, step = VS_MIN(total, VS_MAX_BATCH);
    voisin_buffer *buffer = NULL;
    for (; !buffer; step = buffer ? step : vs_div_up(step, 2)) {
        vs_request first = vs_request_slice(request, 0, step);
        size_t bytes = lay_out(s, &first, depth, NULL, &rerank, &own);
        if (bytes > request->scratch_limit / 2 && step > 1)
            continue;
        voisin_status status = vs_buffer_pooled(s->holder, bytes, &buffer);
        if (status != VOISIN_ERROR_MEMORY || step == 1)
            VS_TRY(status);
    }
    int32_t *numbers = vs_realloc(NULL, (size_t)step, 2 * sizeof *numbers);
    voisin_status status = numbers ? VOISIN_OK : VOISIN_ERROR_MEMORY;
    for (int64_t first = 0; first < total && status == VOISIN_OK; first += step) {
        vs_request batch = vs_request_slice(request, first, VS_MIN(step, total - first));
        status = vs_stream_finish(s->stream, search_batch(s, &batch, depth, buffer, numbers));
    }
    free(numbers);
    voisin_buffer_release(buffer, s->holder);
    return status;
}

/* A walk reranks from the whole rows itself. */
/* NOLINTNEXTLINE(misc-no-recursion): the view is not refined */
static voisin_status run_walk(vs_request request, vs_store view, voisin_stream *stream,
                              voisin_buffer **scratch)
{
    view.rows.refined = false;
    request.walk.whole =
        vs_array_slice(view.columns[VS_COLUMN_WHOLE].array, 0, view.rows.stored.rows);
    return vs_request_run(&request, &view, stream, scratch);
}

voisin_status vs_refined_run(const vs_request *request, const vs_store *store,
                             voisin_stream *stream, voisin_buffer **scratch)
{
    if (request->scanner == &vs_kernels_of(stream->device)->walk)
        return run_walk(*request, *store, stream, scratch);
    const vs_rows *rows = &store->rows, *centroids = request->routing.centroids;
    refinement s = {
        store,
        stream,
        .holder = store->host ? store->host : stream,
        .scratch = scratch,
        .whole = {.metric = rows->metric,
                  .stored =
                      vs_array_slice(store->columns[VS_COLUMN_WHOLE].array, 0, rows->stored.rows),
                  .ids = store->host ? (voisin_array){0} : rows->ids,
                  .capacity = rows->capacity},
        .scanned = centroids ? rows->stored.rows / centroids->stored.rows * request->routing.nprobe
                             : rows->stored.rows,
        .caution = caution_for(rows->grid, request->recall),
        .exact = request->recall >= 1,
    };
    /* Below 4 bits, the proven bound rules out next to nothing. */
    if (rows->stored.rows == 0 || (s.exact && rows->grid.bits < 4 && !request->own_filters.size))
        return vs_pieces_run(request, store, stream, scratch);
    return search_at(&s, request, first_depth(&s, request->k));
}
