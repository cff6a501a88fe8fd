/* Search without an index. A batch goes to the device's kernels for clouds, and so does one cloud
 * if that is faster. Otherwise each cloud becomes a temporary store. If its rows do not fit the
 * device, they are searched a part at a time, and the results are merged on the host. */
#include "index/knn.h"

#include <inttypes.h>

#include "base/checked.h"
#include "index/clouds.h"
#include "index/index.h"
#include "runtime/stream.h"
#include "search/merge.h"
#include "search/segments.h"

/* Rows that must be copied are taken this much at a time, so that a mapped file of bytes does not
 * become four times its size in float32. Larger parts are no faster. */
#define PART_BYTES ((int64_t)4 << 30)
#define FEWEST_PART_ROWS 256

/* The search of one cloud as a store. */
typedef struct knn_call {
    const voisin_knn_params *params;
    voisin_metric metric;
    vs_operand base;
    int64_t number; /* What messages call the first row of `base`. */
    vs_request request;
    voisin_stream *stream;
    bool spreads; /* The rows go to all the members of the stream's device. */
} knn_call;

static voisin_type stored_type(voisin_metric metric, vs_operand rows)
{
    return metric == VOISIN_METRIC_HAMMING ? VOISIN_TYPE_U8 : vs_real_type(&rows.array);
}

static bool can_borrow(voisin_metric metric, vs_operand rows)
{
    return !rows.on_host && rows.array.type == stored_type(metric, rows);
}

static voisin_status check_rows(voisin_stream *stream, vs_operand rows, int64_t number)
{
    return vs_rows_store(stream, rows, &(voisin_array){0}, number);
}

/* For a few queries, a CPU's check of the rows would take as long as its scan of them. So if the
 * store has only the rows themselves, the scan checks them. */
static bool scan_checks(const vs_store *store, const voisin_device *device,
                        const vs_request *request)
{
    const vs_kind *kind = store->kind;
    int64_t queries = request->queries.array.rows;
    return device->info.kind == VOISIN_DEVICE_CPU && store->rows.stored.type == VOISIN_TYPE_F32 &&
           queries >= 1 && queries <= VS_CHECKING_QUERIES && !request->exclude_self &&
           !vs_kernels_of(device)->screen_bytes(device, &store->rows, queries) &&
           !(kind->segmenter && kind->segmenter(store, device));
}

/* Sets `*checked` unless it leaves that to the request's scan. */
static voisin_status fill(vs_store *store, voisin_stream *stream, const vs_request *request,
                          vs_operand rows, int64_t number, bool *checked)
{
    *checked = true;
    if (rows.array.rows == 0 || !can_borrow(store->rows.metric, rows)) {
        vs_addition addition = {.rows = rows, .codec = store->codec, .number = number};
        return vs_draft_append(store, stream, &addition);
    }
    vs_store_borrow(store, rows.array);
    *checked = !scan_checks(store, stream->device, request);
    if (*checked && rows.array.type != VOISIN_TYPE_U8)
        VS_TRY(check_rows(stream, rows, number));
    VS_TRY(vs_store_update_screen(store, stream, 0));
    const vs_kind *kind = store->kind;
    const vs_segmenter *trees = kind->segmenter ? kind->segmenter(store, stream->device) : NULL;
    return trees ? vs_segments_extend(store, stream, trees) : VOISIN_OK;
}

/* On several devices, the part goes into a temporary index, which spreads its rows over them. */
static voisin_status search_as_index(const knn_call *call, vs_request request, vs_operand rows,
                                     int64_t first)
{
    bool bits = call->metric == VOISIN_METRIC_HAMMING;
    vs_metadata metadata = {.dim = rows.array.cols,
                            .metric = call->metric,
                            .kind = &vs_kind_flat,
                            .codec = vs_codec_flat(bits ? VOISIN_TYPE_U8 : VOISIN_TYPE_F32),
                            .split = call->params->split};
    voisin_index *index = NULL;
    VS_TRY(vs_index_create(call->stream->device, &metadata, 0, &index));
    voisin_status status = vs_change_begin(index, call->stream);
    if (status == VOISIN_OK) {
        status =
            vs_index_append(index, (vs_addition){.rows = rows, .number = call->number + first});
        vs_change_end(index, call->stream);
    }
    if (status == VOISIN_OK)
        status = index->ops->search(index, &request, NULL, call->stream, false);
    voisin_index_release(index);
    return status;
}

static voisin_status search_part(const knn_call *call, vs_request request, int64_t first,
                                 int64_t count)
{
    vs_operand rows = vs_operand_slice(call->base, first, count);
    request.self = -first;
    if (call->spreads)
        return search_as_index(call, request, rows, first);

    vs_store store = vs_store_empty(call->metric, vs_codec_flat(stored_type(call->metric, rows)),
                                    rows.array.cols, NULL);
    store.kind = vs_kind_exact_or_wide(call->metric, store.codec, rows.array.cols);
    store.expected_queries = request.queries.array.rows;
    store.expected_k = request.k;
    bool checked, doubted = false;
    voisin_status status =
        fill(&store, call->stream, &request, rows, call->number + first, &checked);
    request.doubts_rows = checked ? NULL : &doubted;
    if (call->params->queries.type == VOISIN_TYPE_NONE && count == call->base.array.rows)
        request.queries = vs_operand_own(store.rows.stored);

    voisin_buffer *scratch = NULL;
    request.scanner =
        vs_exact_scanner(&store.rows, call->stream->device, store.expected_queries, request.k);
    if (status == VOISIN_OK)
        status = vs_request_run(&request, &store, call->stream, &scratch);
    if (status == VOISIN_OK && doubted)
        status = check_rows(call->stream, rows, call->number + first);
    voisin_buffer_release(scratch, call->stream);
    vs_store_clear(&store, call->stream);
    if (status == VOISIN_OK && call->params->stream && !vs_request_uses_host(&request))
        return VOISIN_OK;
    return vs_stream_finish(call->stream, status);
}

static voisin_status search_in_parts(const knn_call *call, int64_t step)
{
    int64_t total = call->base.array.rows;
    vs_merger best = {0}, part = {0};
    voisin_status status = vs_merger_init(&best, &call->request, call->metric);
    if (status == VOISIN_OK)
        status = vs_merger_init(&part, &call->request, call->metric);
    vs_request request = vs_merger_redirect(&part, call->stream->device, call->request);
    for (int64_t first = 0; first < total && status == VOISIN_OK;) {
        int64_t count = VS_MIN(step, total - first);
        request.progress = vs_progress_part(&call->request.progress, first, count, total);
        status = search_part(call, request, first, count);
        if (status == VOISIN_OK) {
            vs_merger_take(&best, &part, first);
            first += count;
        } else if (status == VOISIN_ERROR_MEMORY && count > FEWEST_PART_ROWS) {
            step = vs_div_up(count, 2);
            status = VOISIN_OK;
        }
    }
    if (status == VOISIN_OK)
        status = vs_merger_deliver(&best, &call->request, call->stream);
    vs_merger_free(&best);
    vs_merger_free(&part);
    return status;
}

static voisin_status search(const knn_call *call)
{
    int64_t total = call->base.array.rows, step = VOISIN_MAX_ROWS;
    if (!can_borrow(call->metric, call->base) || call->spreads)
        step = PART_BYTES / (int64_t)voisin_type_size(stored_type(call->metric, call->base)) /
               call->base.array.cols;
    if (total > step)
        return search_in_parts(call, step);
    voisin_status status = search_part(call, call->request, 0, total);
    if (status == VOISIN_ERROR_MEMORY && total > FEWEST_PART_ROWS)
        return search_in_parts(call, vs_div_up(total, 2));
    return status;
}

/* The whole call. A search that is not of a batch has one cloud. */
typedef struct knn_batch {
    const voisin_knn_params *params;
    voisin_metric metric;
    vs_cloud_batch base, queries;
    bool own; /* The queries are the rows of `base`. */
    vs_request request;
} knn_batch;

static const vs_cloud_batch *queries_of(const knn_batch *batch)
{
    return batch->own ? &batch->base : &batch->queries;
}

/* The request for the queries of a part. */
static vs_request request_of(const knn_batch *batch, vs_cloud_part part)
{
    int64_t first = vs_clouds_row(queries_of(batch), part.first);
    int64_t end = vs_clouds_row(queries_of(batch), part.first + part.count);
    vs_request request = batch->request;
    if (end - first < request.queries.array.rows)
        request = vs_request_slice(&request, first, end - first);
    request.self = 0;
    request.progress = part.progress;
    if (batch->base.offsets.array.type)
        request.epilogue.first_id = vs_clouds_row(&batch->base, part.first);
    return vs_request_for(part.stream->device, request);
}

/* The search of a part, with the shapes of its arrays and no memory. */
static vs_cloud_search describe(const knn_batch *batch, vs_cloud_part part)
{
    vs_request request = request_of(batch, part);
    bool f64 = batch->base.points.array.type == VOISIN_TYPE_F64 ||
               request.queries.array.type == VOISIN_TYPE_F64;
    voisin_type type = f64 ? VOISIN_TYPE_F64 : VOISIN_TYPE_F32;
    return (vs_cloud_search){
        .metric = batch->metric,
        .base = vs_clouds_shape(&batch->base, part, type),
        .queries = vs_clouds_shape(queries_of(batch), part, type),
        .own = batch->own,
        .exclude_self = request.exclude_self,
        .unchecked = batch->params->unchecked,
        .output = {.form = request.form,
                   .k = request.k,
                   .radius = request.radius,
                   .epilogue = request.epilogue},
    };
}

static bool fits_kernels(const vs_cloud_search *search)
{
    return VS_MAX(search->base.points.rows, search->queries.points.rows) <= VS_MAX_CLOUD_ROWS;
}

static bool suits_kernels(const void *context, vs_cloud_part part)
{
    const knn_batch *batch = context;
    const voisin_device *device = part.stream->device;
    vs_cloud_search search = describe(batch, part);
    if (batch->metric == VOISIN_METRIC_HAMMING || !fits_kernels(&search))
        return false;
    if (search.unchecked && !vs_kernels_of(device)->clouds->prefers_checks)
        return true;
    /* The kernels for clouds need all their rows and results on the device at once. A store's
     * search takes both a little at a time. */
    vs_request request = request_of(batch, part);
    bool staged = request.ids.on_host || request.distances.on_host || !request.ids.array.type;
    double results = (double)search.queries.points.rows * (double)request.k;
    double values = (double)search.base.points.rows * (double)search.base.points.cols;
    if ((staged && results * sizeof(int64_t) > VS_DEFAULT_SCRATCH) ||
        values * sizeof(float) > PART_BYTES)
        return false;
    return !request.counts && vs_kernels_of(device)->clouds->search_pays(device, &search);
}

static voisin_status queue_kernels(const knn_batch *batch, vs_cloud_part part, vs_staging *staging)
{
    const vs_cloud_kernels *kernels = vs_kernels_of(part.stream->device)->clouds;
    vs_request request = request_of(batch, part);
    vs_cloud_search search = describe(batch, part);
    VS_TRY(vs_stage_clouds(staging, &batch->base, part, !search.unchecked, &search.base));
    if (search.queries.points.rows == 0)
        return VOISIN_OK;
    if (batch->own)
        search.queries = search.base;
    else
        VS_TRY(vs_stage_clouds(staging, &batch->queries, part, false, &search.queries));
    VS_TRY(request.ids.array.type
               ? vs_stage_output(staging, request.ids, &search.output.ids)
               : vs_stage_array(staging, VOISIN_TYPE_I64, search.queries.points.rows, request.k,
                                &search.output.ids));
    VS_TRY(vs_stage_output(staging, request.distances, &search.output.distances));
    voisin_range scratch;
    VS_TRY(
        vs_stage_scratch(staging, kernels->search_bytes(part.stream->device, &search), &scratch));
    vs_progress_polls polls = {&part.progress, 0};
    search.poll = vs_progress_poll(&polls);
    VS_TRY(kernels->search(part.stream, &search, scratch));
    VS_TRY(vs_stage_deliver(staging, request.ids, search.output.ids));
    VS_TRY(vs_stage_deliver(staging, request.distances, search.output.distances));
    return vs_progress_report(&part.progress, part.stream, 1, 1);
}

static voisin_status search_as_store(const void *context, vs_cloud_part part)
{
    const knn_batch *batch = context;
    knn_call call = {
        .params = batch->params,
        .metric = batch->metric,
        .base = vs_clouds_points(&batch->base, part),
        .number = vs_clouds_row(&batch->base, part.first),
        .request = request_of(batch, part),
        .stream = part.stream,
        .spreads = part.stream->device->next && batch->base.count == 1,
    };
    return search(&call);
}

/* Fails with VOISIN_ERROR_INVALID if a point of the part is not finite. */
static voisin_status check_points(const vs_cloud_batch *clouds, vs_cloud_part part)
{
    vs_operand points = vs_clouds_points(clouds, part);
    return points.array.rows ? check_rows(part.stream, points, 0) : VOISIN_OK;
}

static voisin_status search_clouds(const void *context, vs_cloud_part part)
{
    const knn_batch *batch = context;
    bool unchecked = batch->params->unchecked;
    if (!suits_kernels(batch, part)) {
        vs_cloud_search search = describe(batch, part);
        if (unchecked && !fits_kernels(&search))
            return vs_fail(VOISIN_ERROR_UNSUPPORTED,
                           "an unchecked search takes at most %d rows or queries at once",
                           VS_MAX_CLOUD_ROWS);
        voisin_status checked = unchecked ? check_points(&batch->base, part) : VOISIN_OK;
        if (unchecked && !batch->own && checked == VOISIN_OK)
            checked = check_points(&batch->queries, part);
        if (checked != VOISIN_ERROR_INVALID)
            return checked == VOISIN_OK ? search_as_store(batch, part) : checked;
    }
    vs_staging staging = {.stream = part.stream};
    voisin_status status = vs_staging_end(&staging, queue_kernels(batch, part, &staging));
    if (status == VOISIN_ERROR_MEMORY && part.count == 1 && !unchecked)
        return search_as_store(batch, part);
    return status;
}

static voisin_status check_batch(voisin_device *device, const voisin_knn_params *params,
                                 knn_batch *batch)
{
    bool ragged = !vs_array_absent(&params->offsets);
    if (vs_array_absent(&params->query_offsets) == (ragged && !batch->own))
        return vs_fail(VOISIN_ERROR_INVALID, ragged && !batch->own
                                                 ? "with offsets, the queries need query_offsets"
                                                 : "query_offsets needs both queries and offsets");
    VS_TRY(vs_clouds_check(device, params->clouds, &params->offsets, "offsets", &batch->base));
    if (batch->own)
        return VOISIN_OK;
    batch->queries.points = batch->request.queries;
    VS_TRY(vs_clouds_check(device, params->clouds, &params->query_offsets, "query_offsets",
                           &batch->queries));
    if (batch->queries.count != batch->base.count)
        return vs_fail(VOISIN_ERROR_INVALID,
                       "offsets has %" PRId64 " clouds, but query_offsets has %" PRId64,
                       batch->base.count, batch->queries.count);
    return VOISIN_OK;
}

static voisin_status check(voisin_device *device, const voisin_knn_params *params, knn_batch *batch)
{
    batch->metric = vs_metric_ranking(params->metric);
    batch->own = vs_array_absent(&params->queries);
    VS_TRY(vs_metric_check(batch->metric));
    VS_TRY(vs_split_check(params->split));
    if (params->exclude_self && !batch->own)
        return vs_fail(
            VOISIN_ERROR_INVALID,
            "exclude_self is for searching the rows against themselves: give no queries");
    if (params->unchecked && params->counts)
        return vs_fail(VOISIN_ERROR_INVALID, "an unchecked search cannot give counts");
    if (params->unchecked && batch->metric == VOISIN_METRIC_HAMMING)
        return vs_fail(VOISIN_ERROR_UNSUPPORTED, "an unchecked search has no hamming metric");
    VS_TRY(vs_bits_check(batch->metric, &params->base, "base", 0));
    VS_TRY(vs_bits_check(batch->metric, &params->queries, "queries", params->base.cols));

    vs_request *request = &batch->request;
    VS_TRY(vs_operand_rows(device, &params->base, "base", 0, &batch->base.points));
    VS_TRY(vs_request_check(device, batch->own ? &params->base : &params->queries,
                            params->base.cols, params->k, &params->out_ids, &params->out_distances,
                            request));
    request->exclude_self = params->exclude_self;
    request->counts = params->counts;
    request->epilogue.lengths = params->metric == VOISIN_METRIC_EUCLIDEAN;
    if (params->radius)
        VS_TRY(vs_request_cut(request, batch->metric, *params->radius));
    return check_batch(device, params, batch);
}

voisin_status vs_knn(voisin_device *device, const voisin_knn_params *params, vs_progress progress)
{
    knn_batch batch = {.params = params};
    VS_TRY(check(device, params, &batch));
    vs_cloud_job job = {
        .batches = {&batch.base, batch.own ? NULL : &batch.queries},
        .stream = params->stream,
        .progress = progress,
        .unchecked = params->unchecked,
        .uses_host = vs_request_uses_host(&batch.request),
        .suits = suits_kernels,
        .run = search_clouds,
        .context = &batch,
    };
    /* A store spreads one cloud over all the devices. */
    if (device->next && batch.base.count == 1 && !params->unchecked)
        job.run = search_as_store;
    return vs_clouds_run(device, &job);
}

voisin_status voisin_knn(voisin_device *device, const voisin_knn_params *params)
{
    VS_REQUIRE(device);
    VS_REQUIRE(params);
    VS_REQUIRE_KNOWN(params);
    return vs_knn(device, params, vs_progress_of(params->progress, "the search"));
}
