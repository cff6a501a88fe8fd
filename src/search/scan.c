/* Runs a planned request: makes its filter, cuts its queries into batches that fit the scratch, and
 * gives each batch to the device's kernels. */
#include "base/checked.h"
#include "runtime/stream.h"
#include "search/refine.h"
#include "search/segments.h"
#include "store/match.h"

/* What is the same for all the batches of a request. */
typedef struct running_search {
    const vs_request *request;
    const vs_store *store;
    const vs_rows *rows;
    const voisin_device *device;
    const vs_scanner *router; /* Of the centroids, if there is routing. */
    voisin_range live;
    voisin_range counts; /* As in vs_scan. */
    bool filtered;       /* The set of allowed rows is made once, at the start of the scratch. */
} running_search;

/* Self-query fast path: the queries are the indexed points, so the tree has them sorted already. It
 * is for a request of one batch only, because its scratch has no space to sort other queries. */
static bool is_self_query(const running_search *s, int64_t batch)
{
    const voisin_array *queries = &s->request->queries.array, *stored = &s->rows->stored;
    return s->rows->segment_count == 1 && batch == queries->rows && queries->rows == stored->rows &&
           queries->data == stored->data && queries->type == stored->type &&
           queries->stride == stored->stride;
}

/* A query that probes every list finds each row in its first. */
static bool takes_spills(const running_search *s)
{
    const vs_routing *routing = &s->request->routing;
    return s->rows->spills.type && routing->nprobe < s->rows->centroids->stored.rows;
}

static voisin_range allowed_in(const running_search *s, voisin_buffer *scratch)
{
    return s->filtered ? (voisin_range){scratch, 0, vs_set_bytes(s->rows->stored.rows)} : s->live;
}

static vs_match filter_in(const running_search *s, voisin_buffer *scratch)
{
    return (vs_match){.rows = &s->store->rows, .among = s->live, .found = allowed_in(s, scratch)};
}

static vs_scan routing_of(const running_search *s, const vs_request *batch, const vs_scan *scan)
{
    return (vs_scan){.rows = s->request->routing.centroids,
                     .queries = scan->queries,
                     .output.k = s->request->routing.nprobe,
                     .any_order = true,
                     .allowed = s->request->routing.among,
                     .filters = batch->routing.own_filters,
                     .spare = scan->spare,
                     .poll = scan->poll,
                     .output.ids = scan->probes};
}

/* Offsets in the scratch. The filter's set comes first. Then come, for one batch: the kernels' own
 * scratch, a copy of each array that is on the host, and the probes. Before the first batch, that
 * space serves for making the filter. */
typedef struct batch_plan {
    int64_t batch;
    size_t spare; /* As in vs_scan. */
    size_t scans, queries, ids, distances, probes, bytes;
} batch_plan;

static size_t take_stage(size_t *end, const vs_operand *operand, int64_t batch)
{
    return vs_size_take(end, operand->on_host ? (size_t)batch : 0,
                        vs_array_row_bytes(&operand->array));
}

static batch_plan lay_out(const running_search *s, int64_t batch, size_t limit)
{
    const vs_request *request = s->request;
    vs_scan scan = {
        .rows = s->rows,
        .queries = vs_array_slice(request->queries.array, 0, batch),
        .output.k = request->k,
        .exclude_self = request->exclude_self,
        .own = is_self_query(s, batch),
        .allowed = allowed_in(s, s->rows->stored.buffer),
        .filters = request->own_filters,
        .spare = limit / 2,
        .walk = request->walk,
        .probes = vs_array_slice(request->routing.given, 0, batch),
        .spilled = takes_spills(s),
    };
    size_t own_bytes = 0;
    if (s->router) {
        scan.probes = voisin_array_of(VOISIN_TYPE_I32, NULL, batch, request->routing.nprobe);
        scan.probes.stride = vs_array_row_bytes(&scan.probes);
        vs_scan routing = routing_of(s, request, &scan);
        own_bytes = s->router->bytes(s->device, &routing);
    }
    size_t scan_bytes = s->request->scanner->bytes(s->device, &scan);

    batch_plan plan = {.batch = batch, .spare = scan.spare};
    vs_size_take(&plan.bytes, s->filtered, scan.allowed.size);
    plan.scans = vs_size_take(&plan.bytes, 1, VS_MAX(own_bytes, scan_bytes));
    plan.queries = take_stage(&plan.bytes, &request->queries, batch);
    plan.ids = take_stage(&plan.bytes, &request->ids, batch);
    plan.distances = take_stage(&plan.bytes, &request->distances, batch);
    plan.probes = vs_size_take(&plan.bytes, s->router ? (size_t)batch : 0, scan.probes.stride);
    return plan;
}

/* Plans the fewest batches, of about equal size, that fit `limit`. If even one query does not fit,
 * most of its need is usually a fixed cost of any batch. With `lenient`, `limit` is then on top of
 * that one query's need. */
static batch_plan plan_batches(const running_search *s, size_t limit, bool lenient)
{
    const vs_kernels *kernels = vs_kernels_of(s->device);
    int64_t total = s->request->queries.array.rows, granule = kernels->query_granule;
    int64_t most = VS_MIN(total, VS_MAX_BATCH);
    double work =
        s->request->progress.callback.report ? vs_request_work(s->request, s->rows, s->device) : 0;
    if (work * (double)most > kernels->work_per_report)
        most = VS_MIN(most, vs_round_up((int64_t)(kernels->work_per_report / work) + 1, granule));

    batch_plan plan = lay_out(s, most, limit);
    if (plan.bytes > limit) {
        size_t one = lay_out(s, 1, limit).bytes;
        size_t room = lenient && one > limit ? vs_size_add(one, limit) : limit;
        int64_t fits = 1;
        for (int64_t too_many = most; too_many - fits > 1;) {
            int64_t middle = fits + (too_many - fits) / 2;
            if (lay_out(s, middle, limit).bytes <= room)
                fits = middle;
            else
                too_many = middle;
        }
        most = fits > granule ? fits - fits % granule : fits;
    }
    most = VS_MIN(most, vs_round_up(vs_div_up(total, vs_div_up(total, most)), granule));
    return most == plan.batch ? plan : lay_out(s, most, limit);
}

/* Halves the scratch, and so the batches, until the device can allocate it. */
static voisin_status find_scratch(const running_search *s, voisin_stream *stream,
                                  voisin_buffer **scratch, batch_plan *plan)
{
    size_t match_bytes = 0;
    if (s->filtered && s->request->allow.array.rows)
        match_bytes =
            vs_match_bytes(s->device, filter_in(s, s->rows->stored.buffer), s->request->allow);
    size_t limit = s->request->scratch_limit;
    for (bool first = true;; first = false, limit = plan->bytes / 2) {
        *plan = plan_batches(s, limit, first);
        size_t bytes = VS_MAX(plan->bytes, vs_size_add(plan->scans, match_bytes));
        if (*scratch && voisin_buffer_size(*scratch) >= bytes)
            return VOISIN_OK;
        voisin_buffer_release(*scratch, stream);
        voisin_status status = vs_buffer_pooled(stream, bytes, scratch);
        if (status != VOISIN_ERROR_MEMORY || plan->batch == 1)
            return status;
    }
}

static voisin_status make_filter(const running_search *s, voisin_stream *stream,
                                 voisin_buffer *scratch, const batch_plan *plan)
{
    vs_match match = filter_in(s, scratch);
    voisin_range rest = {scratch, plan->scans, scratch->size - plan->scans};
    return s->request->allow.array.rows ? vs_match_run(stream, match, s->request->allow, rest)
                                        : voisin_buffer_fill(stream, match.found, 0);
}

/* Where the kernels find an operand: in place, or in its part of the scratch. */
static vs_operand staged(vs_operand operand, voisin_buffer *scratch, size_t offset)
{
    const voisin_array *array = &operand.array;
    if (!operand.on_host)
        return operand;
    return vs_operand_own(vs_array_at(scratch, offset, array->type, array->rows, array->cols));
}

static voisin_status run_batch(const running_search *s, const vs_request *batch,
                               voisin_stream *stream, voisin_buffer *scratch,
                               const batch_plan *plan)
{
    int64_t count = batch->queries.array.rows;
    vs_operand queries = staged(batch->queries, scratch, plan->queries);
    vs_operand ids = staged(batch->ids, scratch, plan->ids);
    vs_operand distances = staged(batch->distances, scratch, plan->distances);
    voisin_range own = {scratch, plan->scans, plan->queries - plan->scans};
    vs_progress_polls polls = {&batch->progress, 0};
    vs_scan scan = {
        .rows = s->rows,
        .queries = queries.array,
        .output.k = batch->k,
        .exclude_self = batch->exclude_self,
        .self = batch->self,
        .own = is_self_query(s, count),
        .allowed = allowed_in(s, scratch),
        .filters = batch->own_filters,
        .spare = plan->spare,
        .walk = batch->walk,
        .probes = batch->routing.given,
        .spilled = takes_spills(s),
        .output.form = batch->form,
        .output.radius = batch->radius,
        .output.epilogue = batch->epilogue,
        .counts = s->counts,
        .caution = batch->caution,
        .doubts_rows = batch->doubts_rows,
        .poll = vs_progress_poll(&polls),
        .output.ids = ids.array,
        .output.distances = distances.array,
    };

    if (batch->queries.on_host)
        VS_TRY(vs_operand_copy(stream, queries, batch->queries));
    if (s->router) {
        scan.probes =
            vs_array_at(scratch, plan->probes, VOISIN_TYPE_I32, count, batch->routing.nprobe);
        vs_scan routing = routing_of(s, batch, &scan);
        VS_TRY(s->router->run(stream, &routing, own));
    }
    VS_TRY(s->request->scanner->run(stream, &scan, own));
    if (batch->ids.on_host)
        VS_TRY(vs_operand_copy(stream, batch->ids, ids));
    if (batch->distances.on_host)
        VS_TRY(vs_operand_copy(stream, batch->distances, distances));
    return VOISIN_OK;
}

static voisin_status run_batches(const running_search *s, voisin_stream *stream,
                                 voisin_buffer *scratch, const batch_plan *plan)
{
    int64_t total = s->request->queries.array.rows;
    for (int64_t first = 0; first < total; first += plan->batch) {
        vs_request batch = vs_request_slice(s->request, first, VS_MIN(plan->batch, total - first));
        VS_TRY(run_batch(s, &batch, stream, scratch, plan));
        VS_TRY(vs_progress_report(&batch.progress, stream, 1, 1));
    }
    return VOISIN_OK;
}

voisin_status vs_request_run(const vs_request *request, const vs_store *store,
                             voisin_stream *stream, voisin_buffer **scratch)
{
    if (request->queries.array.rows == 0)
        return VOISIN_OK;
    if (store->rows.refined && !request->by_number)
        return vs_refined_run(request, store, stream, scratch);
    vs_request own = *request;
    vs_rows rows = store->rows;
    rows.ids = request->by_number ? (voisin_array){0} : rows.ids;
    rows.screen = rows.blank_screen ? NULL : rows.screen;
    running_search s = {
        .request = &own,
        .store = store,
        .rows = &rows,
        .device = stream->device,
        .live = request->among.buffer ? request->among : vs_store_live(store),
        .filtered = request->allow.array.type && store->rows.stored.rows,
    };
    /* The host does not learn which rows such a filter allows, so no lower effort is safe. */
    if (s.filtered && own.routing.nprobe_for)
        own.routing.nprobe = own.routing.centroids->stored.rows;
    if (own.routing.own_filters.size)
        s.router = &vs_kernels_of(s.device)->scan;
    else if (own.routing.centroids)
        s.router = vs_exact_scanner(own.routing.centroids, s.device, own.queries.array.rows,
                                    own.routing.nprobe);
    batch_plan plan;
    VS_TRY(find_scratch(&s, stream, scratch, &plan));
    VS_TRY(s.filtered ? make_filter(&s, stream, *scratch, &plan) : VOISIN_OK);
    voisin_status status = vs_counts_open(request, stream, &s.counts);
    if (status == VOISIN_OK)
        status = run_batches(&s, stream, *scratch, &plan);
    return vs_counts_close(request, stream, s.counts, status);
}
