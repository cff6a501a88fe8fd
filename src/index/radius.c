/* Radius search, by k-nearest searches that are cut at the radius. A query whose k results are all
 * inside is searched again with a much larger k. A back end that uses the radius looks no further,
 * so too large a k costs little. On one GPU the results are packed before they leave the device. */
#include <voisin/radius.h>

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"
#include "index/index.h"
#include "runtime/stream.h"
#include "search/merge.h"
#include "search/result_list.h"

/* Limits on one k-nearest search: its results, and the bytes of its queries. One query may exceed
 * them. */
#define MOST_RESULTS ((int64_t)4 << 20)
#define MOST_QUERY_BYTES ((size_t)16 << 20)
/* A further limit on the CPU, where fresh memory is slow to fill. */
#define RESULTS_PER_THREAD ((int64_t)1 << 20)
/* The first batches are small, since each finds a better k for the next. */
#define FIRST_QUERIES 32
#define BATCH_GROWTH 8
#define MOST_FORESEEN ((int64_t)1 << 24)
#define FIRST_K 32
#define FEWEST_K 8
#define K_GROWTH 8
#define CPU_K_GROWTH 32
/* A GPU's scan takes hardly longer for this k than for a small one, so its first batch is whole. */
#define FIRST_GPU_K 256

typedef struct radius_search {
    voisin_index *index;
    voisin_stream *stream;
    vs_request request; /* Of all the queries, with no outputs. */
    /* Whether k may depend on the other queries and on the device. It may not if the index chooses
     * nprobe, walks a graph or cuts a rerank short, since its effort then depends on k. */
    bool adapts;
    int64_t most_results; /* Of one k-nearest search. */
    int64_t *offsets;
    vs_result_list found; /* Of one k-nearest search. */
    vs_result_list batch; /* Of the batch's queries, in the order in which they were completed. */
    vs_result_list all;
    /* For each query of the batch: its results in `batch`, or a length of -1 while it is pending.
     */
    vs_result_run *runs;
    vs_result_run *found_runs;
    /* The queries whose results are not complete yet, a copy of their rows on the host, and their
     * own filters if they have any. */
    int32_t *pending;
    char *rows;
    voisin_filter **filters;
} radius_search;

/* A voisin_matches, and with `on_device` what it hides. */
typedef struct held_matches {
    voisin_matches shown;
    vs_result_list on_device;
} held_matches;

/* If the device has no space for a search's results, they go to the host from then on. */
static voisin_status reserve_found(radius_search *s, int64_t count)
{
    s->found.count = 0;
    voisin_status status = vs_result_list_reserve(&s->found, count);
    if (status == VOISIN_ERROR_MEMORY && s->found.on_device) {
        vs_result_list_free(&s->found);
        s->found.on_device = false;
        status = vs_result_list_reserve(&s->found, count);
    }
    s->found.count = count;
    return status;
}

/* Searches `count` of the pending queries, from `first`, and leaves in `found_runs` the results of
 * those for which k is enough. Returns in `*complete` how many those are. */
static voisin_status search_some(radius_search *s, vs_operand queries, int64_t first, int64_t count,
                                 int64_t k, int64_t *complete)
{
    VS_TRY(reserve_found(s, count * k));
    vs_request request = s->request;
    request.queries = vs_operand_slice(queries, first, count);
    request.k = k;
    request.filters = s->filters ? s->filters + first : NULL;
    request.ids = vs_result_matrix(&s->found, s->found.ids, count, k);
    request.distances = vs_result_matrix(&s->found, s->found.distances, count, k);
    VS_TRY(s->index->ops->search(s->index, &request, NULL, s->stream, false));
    VS_TRY(vs_result_list_measure(&s->found, count, k, s->found_runs));

    *complete = 0;
    for (int64_t i = 0, start = s->batch.count; i < count; i++) {
        vs_result_run *run = &s->found_runs[i];
        run->length = run->length < k || k >= s->index->metadata.count ? run->length : -1;
        s->runs[s->pending[first + i]] = (vs_result_run){start, run->length};
        start += VS_MAX(run->length, 0);
        *complete += run->length >= 0;
    }
    return VOISIN_OK;
}

/* Drops the completed queries from the `*count` that were pending, and copies the others' rows from
 * the batch's to the host. */
static voisin_status keep_incomplete(radius_search *s, vs_operand batch, int64_t *count)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < *count; i++) {
        if (s->runs[s->pending[i]].length >= 0)
            continue;
        if (s->filters)
            s->filters[kept] = s->filters[i];
        s->pending[kept++] = s->pending[i];
    }
    *count = kept;
    const voisin_array *array = &batch.array;
    vs_operand copy = vs_operand_host(s->index->device, array->type, s->rows, kept, array->cols);
    if (kept == 0)
        return VOISIN_OK;
    if (!batch.home || batch.on_host) {
        const char *from = batch.home ? s->rows : array->data;
        size_t width = copy.array.stride, stride = batch.home ? width : array->stride;
        copy.array.rows = array->rows;
        if (batch.home) /* They are on another GPU, so all of them are fetched. */
            VS_TRY(vs_stream_finish(s->stream, vs_operand_copy(s->stream, copy, batch)));
        for (int64_t i = 0; i < kept; i++)
            memmove(s->rows + (size_t)i * width, from + (size_t)s->pending[i] * stride, width);
        return VOISIN_OK;
    }
    vs_move move = {.from = *array};
    VS_TRY(vs_indices_create(s->stream, s->pending, kept, &move.indices));
    voisin_status status = vs_rows_deliver(s->stream, move, copy);
    voisin_buffer_release(move.indices.buffer, s->stream);
    return vs_stream_finish(s->stream, status);
}

/* On the CPU a result that is found again costs a hundred times as much as one that is missing, so
 * k grows faster there. */
static int64_t larger_k(const radius_search *s, int64_t k)
{
    if (!s->adapts || s->index->device->info.kind != VOISIN_DEVICE_CPU)
        return k * K_GROWTH;
    k *= CPU_K_GROWTH;
    return k < s->index->metadata.count / 4 ? k : VS_MAX(k, s->index->metadata.count);
}

/* The last search's `count` runs are about to join `all`, which then has the results of `done`
 * queries. If it must grow, it gets space for what the other queries are likely to find too, since
 * growing in steps would fill twice as much fresh memory. */
static voisin_status foresee(radius_search *s, int64_t count, int64_t done)
{
    int64_t needed = s->all.count;
    for (int64_t i = 0; i < count; i++)
        needed += s->found_runs[i].length;
    if (s->all.on_device || needed <= s->all.ids.rows)
        return VOISIN_OK;
    double likely =
        1.25 * (double)needed / (double)done * (double)(s->request.queries.array.rows - done);
    return vs_result_list_reserve(&s->all, needed + (int64_t)fmin(likely, MOST_FORESEEN));
}

static voisin_status search_batch(radius_search *s, int64_t first, int64_t count, int64_t k,
                                  const vs_progress *progress)
{
    vs_operand batch = vs_operand_slice(s->request.queries, first, count), queries = batch;
    s->batch.count = 0;
    for (int32_t i = 0; i < count; i++)
        s->pending[i] = i;
    if (s->filters)
        memcpy(s->filters, s->request.filters + first, (size_t)count * sizeof(voisin_filter *));
    /* While queries are completed in order, their results go straight to `all`. */
    int64_t in_order = 0;
    /* Each pass takes half of what is left of the batch's progress. */
    vs_progress left = *progress;
    for (int64_t pending = count; pending; k = larger_k(s, k)) {
        k = VS_MIN(k, VS_MAX(s->index->metadata.count, 1));
        for (int64_t at = 0, step = vs_div_up(s->most_results, k); at < pending; at += step) {
            int64_t some = VS_MIN(step, pending - at), complete = 0;
            s->request.progress = vs_progress_part(&left, at, some, 2 * pending);
            VS_TRY(search_some(s, queries, at, some, k, &complete));
            bool next = complete == some && s->pending[at + some - 1] == in_order + some - 1;
            in_order += next ? some : 0;
            if (next)
                VS_TRY(foresee(s, some, first + in_order));
            VS_TRY(
                vs_result_list_append(next ? &s->all : &s->batch, &s->found, s->found_runs, some));
        }
        VS_TRY(keep_incomplete(s, batch, &pending));
        queries =
            vs_operand_host(s->index->device, batch.array.type, s->rows, pending, batch.array.cols);
        left = vs_progress_part(&left, 1, 1, 2);
    }
    VS_TRY(vs_result_list_append(&s->all, &s->batch, s->runs + in_order, count - in_order));
    for (int64_t i = 0; i < count; i++)
        s->offsets[first + i + 1] = s->offsets[first + i] + s->runs[i].length;
    return vs_progress_report(progress, NULL, 1, 1);
}

/* A small k that would have been enough for all but a sixteenth of the last batch's queries. */
static int64_t fitting_k(const vs_result_run *runs, int64_t count)
{
    for (int64_t k = FEWEST_K;; k += k / 2) {
        int64_t incomplete = 0;
        for (int64_t i = 0; i < count; i++)
            incomplete += runs[i].length >= k;
        if (incomplete <= count / 16)
            return k;
    }
}

static voisin_status search_all(radius_search *s, const vs_progress *progress)
{
    int64_t total = s->request.queries.array.rows;
    size_t width = vs_array_row_bytes(&s->request.queries.array);
    int64_t most = VS_MIN(MOST_RESULTS / FEWEST_K, (int64_t)(MOST_QUERY_BYTES / width));
    most = VS_MIN(most, total);
    s->offsets = vs_calloc((size_t)total + 1, sizeof *s->offsets);
    s->runs = vs_calloc((size_t)most, 2 * sizeof *s->runs + sizeof *s->pending);
    s->rows = vs_alloc_aligned((size_t)most * width);
    s->filters = s->request.filters ? vs_calloc((size_t)most, sizeof(voisin_filter *)) : NULL;
    if (!s->offsets || !s->runs || !s->rows || (s->request.filters && !s->filters))
        return VOISIN_ERROR_MEMORY;
    s->found_runs = s->runs + most;
    s->pending = (int32_t *)(s->found_runs + most);
    VS_TRY(vs_result_list_reserve(&s->all, 0));

    const voisin_device *device = s->index->device;
    s->most_results = device->info.kind == VOISIN_DEVICE_CPU
                          ? VS_MIN(RESULTS_PER_THREAD * voisin_device_threads(device), MOST_RESULTS)
                          : MOST_RESULTS;
    s->adapts = !s->index->metadata.kind->has_graph &&
                !(s->index->metadata.codec->whole && s->request.recall < 1) &&
                !vs_chooses_effort(&s->index->metadata, s->request.nprobe, s->request.recall);
    bool scans_on_gpu = s->found.on_device && s->index->metadata.dim > VS_POINT_DIM;
    int64_t k = s->adapts && scans_on_gpu ? FIRST_GPU_K : FIRST_K;
    int64_t most_next = scans_on_gpu ? most : FIRST_QUERIES;
    for (int64_t first = 0, count = 0; first < total; first += count) {
        count =
            VS_MIN(VS_MIN(vs_div_up(s->most_results, k), most_next), VS_MIN(most, total - first));
        vs_progress part = vs_progress_part(progress, first, count, total);
        VS_TRY(search_batch(s, first, count, k, &part));
        k = s->adapts ? fitting_k(s->runs, count) : k;
        most_next = BATCH_GROWTH * count;
    }
    return VOISIN_OK;
}

/* The double at a position in the order of all doubles, where 0 is at position 0. */
static double double_at(int64_t position)
{
    uint64_t bits = position < 0 ? (uint64_t)-position | (uint64_t)1 << 63 : (uint64_t)position;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The lowest key that is not inside a radius, which is a key too. Keys are rounded to float32
 * before they are compared, unless the radius is beyond that type's range. */
static double first_outside(double radius)
{
    const int64_t infinity = (int64_t)0x7ff << 52;
    double size = fabs(radius);
    /* Below DBL_MIN the radius is 0, or the next double after a distance that was reported as 0. */
    if (size >= DBL_MIN && (size < FLT_TRUE_MIN || size > FLT_MAX))
        return radius;
    int64_t inside = -infinity, outside = infinity;
    while (inside + 1 < outside) {
        int64_t middle = inside + (int64_t)(((uint64_t)outside - (uint64_t)inside) / 2);
        *((float)double_at(middle) < radius ? &inside : &outside) = middle;
    }
    return double_at(outside);
}

static voisin_status check(voisin_index *index, const voisin_radius_params *params,
                           vs_request *request)
{
    *request = (vs_request){.scratch_limit = index->scratch_limit};
    VS_TRY(vs_stream_check(index->device, params->stream));
    request->epilogue.lengths = index->metadata.lengths;
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    double sign = vs_metric_of(index->metadata.metric)->sign;
    double radius = isnan(params->radius) ? NAN : sign * first_outside(sign * params->radius);
    vs_float_mode_leave(&callers);
    VS_TRY(vs_request_cut(request, index->metadata.metric, radius));
    VS_TRY(vs_effort_of(&index->metadata, params->nprobe, params->ef, &request->nprobe));
    VS_TRY(vs_bits_check(index->metadata.metric, &params->queries, "queries", index->metadata.dim));
    VS_TRY(vs_request_aim(request, params->recall));
    return vs_operand_rows(index->device, &params->queries, "queries", index->metadata.dim,
                           &request->queries);
}

voisin_status voisin_index_search_radius(voisin_index *index, const voisin_radius_params *params,
                                         voisin_matches **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(index);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    radius_search s = {.index = index};
    VS_TRY(check(index, params, &s.request));
    VS_TRY(vs_stream_obtain(index->device, params->stream, &s.stream));
    s.all = s.batch = s.found = (vs_result_list){s.stream, params->on_device, .count = 0};
    s.all.rounds = !params->on_device && !params->float64;
    s.found.on_device = index->member_count == 1 && index->device->info.kind != VOISIN_DEVICE_CPU;

    vs_progress progress = vs_progress_of(params->progress, "the search");
    vs_ticket ticket;
    voisin_filter *made = NULL;
    vs_filter_arguments filters = {&params->allow, params->filter, params->filters};
    voisin_status status =
        vs_request_filter(&s.request, index->device, s.stream, filters, index->count, &made);
    if (status == VOISIN_OK)
        status = vs_index_lock_rows(index, VS_DERIVED_ALL, &ticket);
    if (status == VOISIN_OK) {
        status = vs_index_ready(index, "search");
        if (status == VOISIN_OK)
            status = search_all(&s, &progress);
        vs_index_unlock(index, ticket);
    }
    vs_result_list_free(&s.found);
    vs_result_list_free(&s.batch);
    status = vs_stream_finish(s.stream, status);
    held_matches *held = status == VOISIN_OK ? vs_calloc(1, sizeof *held) : NULL;
    if (!held)
        vs_result_list_free(&s.all);
    vs_stream_return(s.stream, params->stream);
    free(s.runs);
    free(s.rows);
    free(s.filters);
    voisin_filter_release(made);
    if (!held) {
        free(s.offsets);
        return status == VOISIN_OK ? VOISIN_ERROR_MEMORY : status;
    }

    *out = &held->shown;
    **out = (voisin_matches){.queries = params->queries.rows, .offsets = s.offsets};
    s.all.stream = NULL;
    if (params->on_device) {
        held->on_device = s.all;
        return VOISIN_OK;
    }
    (*out)->ids = s.all.ids.data;
    if (params->float64)
        (*out)->distances_f64 = s.all.distances.data;
    else
        (*out)->distances = s.all.distances.data;
    return VOISIN_OK;
}

voisin_status voisin_matches_copy(const voisin_matches *matches, const voisin_array *out_ids,
                                  const voisin_array *out_distances, voisin_stream *stream)
{
    VS_REQUIRE(matches);
    const vs_result_list *list = &((const held_matches *)matches)->on_device;
    if (!list->on_device)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "the matches are on the host, since the search did not set on_device");
    voisin_device *device = list->ids.buffer->device;
    const voisin_array absent = {0};
    vs_shape shape = {VOISIN_TYPE_I64, list->count, 1, "matches x 1"};
    vs_operand ids, distances;
    VS_TRY(vs_stream_check(device, stream));
    VS_TRY(vs_operand_output(device, out_ids ? out_ids : &absent, "out_ids", shape, &ids));
    shape.type = VOISIN_TYPE_NONE;
    VS_TRY(vs_operand_output(device, out_distances ? out_distances : &absent, "out_distances",
                             shape, &distances));

    voisin_stream *used = NULL;
    VS_TRY(vs_stream_obtain(device, stream, &used));
    vs_move move = {.from = vs_array_slice(list->ids, 0, list->count)};
    voisin_status status = vs_rows_deliver(used, move, ids);
    move.from = vs_array_slice(list->distances, 0, list->count);
    if (status == VOISIN_OK)
        status = vs_rows_deliver(used, move, distances);
    status = vs_stream_finish(used, status);
    vs_stream_return(used, stream);
    return status;
}

void voisin_matches_release(voisin_matches *matches)
{
    if (!matches)
        return;
    vs_result_list_free(&((held_matches *)matches)->on_device);
    free((void *)matches->offsets);
    free((void *)matches->ids);
    free((void *)matches->distances);
    free((void *)matches->distances_f64);
    free(matches);
}
