/* The CPU's search of a batch of clouds. Each cloud gets what would serve it alone: a tree, or a
 * scan with or without a screen. */
#include "kernels/cpu/clouds.h"

#include "base/checked.h"
#include "kernels/cpu/tree.h"

/* A cloud of fewer points than this is not worth dividing between threads. */
#define SMALL_CLOUD 2048

static bool tasks_are_clouds(const voisin_device *device, vs_cloud_loop loop)
{
    int64_t share = loop.clouds->points.rows / vs_pool_threads(vs_cpu_pool(device));
    return loop.clouds->count > 1 &&
           (loop.indivisible || loop.clouds->largest <= VS_MAX(SMALL_CLOUD, share));
}

/* The device as a task sees it: with no pool. */
static void make_serial(const voisin_device *device, voisin_device *serial)
{
    *serial = (voisin_device){.info = device->info, .path = device->path, .trees = device->trees};
}

static size_t slot_bytes(const voisin_device *device, vs_cloud_loop loop)
{
    voisin_device serial;
    make_serial(device, &serial);
    const voisin_device *used = tasks_are_clouds(device, loop) ? &serial : device;
    size_t most = 0;
    for (int64_t i = 0; i < (loop.clouds->offsets.type ? loop.clouds->count : 1); i++) {
        size_t bytes = loop.bytes(loop.context, used, i);
        most = VS_MAX(most, bytes);
    }
    return most;
}

size_t vs_cloud_loop_bytes(const voisin_device *device, vs_cloud_loop loop)
{
    int64_t threads = vs_pool_threads(vs_cpu_pool(device));
    int64_t slots = tasks_are_clouds(device, loop) ? VS_MIN(threads, loop.clouds->count) : 1;
    return vs_size_mul((size_t)slots, slot_bytes(device, loop));
}

typedef struct loop_job {
    vs_cloud_loop loop;
    voisin_stream stream;
    char *scratch;
    size_t slot_bytes;
    bool slot_for_each; /* There are no more clouds than threads, and each has its own slot. */
    vs_poller poller;
} loop_job;

typedef struct loop_worker {
    vs_poller *poller;
    int worker;
} loop_worker;

static voisin_status poll_loop(void *context)
{
    const loop_worker *me = context;
    return vs_poller_stops(me->poller, me->worker) ? me->poller->status : VOISIN_OK;
}

static void loop_task(void *context, int64_t cloud, int worker)
{
    loop_job *job = context;
    if (vs_poller_stops(&job->poller, worker))
        return;
    loop_worker me = {&job->poller, worker};
    size_t slot = (size_t)(job->slot_for_each ? cloud : worker);
    vs_cloud_turn turn = {cloud,
                          &job->stream,
                          job->scratch + slot * job->slot_bytes,
                          {job->loop.poll.check ? poll_loop : NULL, &me}};
    job->loop.run(job->loop.context, &turn);
}

voisin_status vs_cloud_loop_run(voisin_stream *stream, vs_cloud_loop loop, voisin_range scratch)
{
    voisin_device serial;
    make_serial(stream->device, &serial);
    vs_pool *pool = tasks_are_clouds(stream->device, loop) ? vs_cpu_pool(stream->device) : NULL;
    loop_job job = {
        .loop = loop,
        .stream = {.device = pool ? &serial : stream->device},
        .scratch = vs_range_address(scratch),
        .slot_bytes = slot_bytes(stream->device, loop),
        .slot_for_each = loop.clouds->count <= vs_pool_threads(pool),
    };
    vs_poller_start(&job.poller, loop.poll);
    return vs_pool_run_polled(pool, loop.clouds->count, loop_task, &job, &job.poller);
}

/* This must not depend on the values, since one cloud's plan sizes the slot for all of its shape.
 */
static bool tree_pays(const voisin_device *device, vs_rows rows, int64_t queries, int64_t k)
{
    rows.stored.data = NULL;
    return rows.metric == VOISIN_METRIC_L2 && rows.stored.rows > 0 &&
           vs_any_tree_pays(device, &rows, queries, k, false);
}

/* A large cloud that may fill few of its dimensions is searched alone, where that is looked into.
 */
static bool search_pays(const voisin_device *device, const vs_cloud_search *search)
{
    (void)device;
    int64_t dim = search->base.points.cols;
    return search->base.count > 1 &&
           (search->metric != VOISIN_METRIC_L2 || dim <= VS_POINT_DIM || dim > VS_TREE_DIM ||
            search->base.largest < VS_FEWEST_ESTIMATED);
}

/* The search of one cloud, and where its parts are in the slot. It points into itself. */
typedef struct cloud_plan {
    vs_rows rows;
    vs_scan scan;
    voisin_buffer slot, tree, screen;
    size_t clean, work, bytes; /* Offsets in the slot, and its size. */
} cloud_plan;

static void describe_scan(const vs_cloud_search *search, int64_t cloud, cloud_plan *plan)
{
    const vs_clouds *base = &search->base, *queries = &search->queries;
    plan->rows =
        (vs_rows){.metric = search->metric, .stored = vs_cloud_rows(base, base->points, cloud)};
    plan->rows.capacity = plan->rows.stored.rows;
    plan->scan = (vs_scan){.rows = &plan->rows,
                           .queries = vs_cloud_rows(queries, queries->points, cloud),
                           .output = search->output,
                           .exclude_self = search->exclude_self};
    vs_output *output = &plan->scan.output;
    output->ids = vs_cloud_rows(queries, output->ids, cloud);
    output->distances = vs_cloud_rows(queries, output->distances, cloud);
    output->epilogue.first_id += base->offsets.type ? vs_cloud_first(base, cloud) : 0;
}

static void take_buffer(cloud_plan *plan, voisin_buffer *buffer, size_t size)
{
    size_t offset = vs_size_take(&plan->bytes, 1, size);
    char *start = plan->slot.address ? (char *)plan->slot.address + offset : NULL;
    *buffer = (voisin_buffer){.size = size, .address = start, .host = start};
}

/* `slot` is NULL when the caller only wants the size. */
static void plan_cloud(const vs_cloud_search *search, const voisin_device *device, int64_t cloud,
                       char *slot, cloud_plan *plan)
{
    *plan = (cloud_plan){.slot = {.address = slot, .host = slot}};
    describe_scan(search, cloud, plan);
    vs_rows *rows = &plan->rows;
    vs_scan *scan = &plan->scan;
    int64_t count = rows->stored.rows, queries = scan->queries.rows;
    if (queries == 0)
        return;
    size_t building = 0;
    if (tree_pays(device, *rows, queries, scan->output.k)) {
        take_buffer(plan, &plan->tree, vs_cpu_tree_bytes(device, rows, count, &building));
        rows->segments[rows->segment_count++] = (vs_segment){&plan->tree, .count = count};
        scan->own = search->own;
    }
    take_buffer(plan, &plan->screen, count ? vs_cpu_screen_bytes(device, rows, queries) : 0);
    rows->screen = plan->screen.size ? &plan->screen : NULL;
    if (search->unchecked) {
        size_t set = vs_size_take(&plan->bytes, 1, vs_set_bytes(count));
        scan->allowed = (voisin_range){&plan->slot, set, vs_set_bytes(count)};
        plan->clean = vs_size_take(&plan->bytes, (size_t)count, vs_array_row_bytes(&rows->stored));
    }
    size_t scanning =
        (rows->segment_count ? vs_cpu_tree_scan_bytes : vs_cpu_scan_bytes)(device, scan);
    plan->work = vs_size_take(&plan->bytes, 1, VS_MAX(building, scanning));
}

/* Trees and scans need finite rows. If some are not, the plan is changed to search a copy in which
 * they are zeros, and which does not allow them. */
static void hide_bad_rows(cloud_plan *plan)
{
    voisin_array *stored = &plan->rows.stored;
    int64_t good = 0;
    while (good < stored->rows && vs_row_is_finite(stored, good))
        good++;
    if (good == stored->rows) {
        plan->scan.allowed = (voisin_range){0};
        return;
    }
    voisin_array clean =
        vs_array_at(&plan->slot, plan->clean, stored->type, stored->rows, stored->cols);
    uint32_t *set = vs_range_address(plan->scan.allowed);
    memset(set, 0, plan->scan.allowed.size);
    memset(clean.data, 0, (size_t)clean.rows * clean.stride);
    for (int64_t row = 0; row < stored->rows; row++) {
        if (!vs_row_is_finite(stored, row))
            continue;
        set[row / 32] |= 1u << row % 32;
        memcpy(vs_row_at(&clean, row), vs_row_at(stored, row), clean.stride);
    }
    *stored = clean;
}

static void mark_bad_queries(const vs_scan *scan)
{
    const voisin_array *distances = &scan->output.distances;
    for (int64_t q = 0; q < scan->queries.rows; q++) {
        if (vs_row_is_finite(&scan->queries, q))
            continue;
        for (int64_t i = 0; i < scan->output.k; i++) {
            ((int64_t *)vs_row_at(&scan->output.ids, q))[i] = -1;
            if (distances->type == VOISIN_TYPE_F32)
                ((float *)vs_row_at(distances, q))[i] = NAN;
            else if (distances->type == VOISIN_TYPE_F64)
                ((double *)vs_row_at(distances, q))[i] = NAN;
        }
    }
}

/* The CPU's entries fail only when their poll does, and the loop has that status already. */
static void search_cloud(const void *context, const vs_cloud_turn *turn)
{
    const vs_cloud_search *search = context;
    voisin_stream *stream = turn->stream;
    cloud_plan plan;
    plan_cloud(search, stream->device, turn->cloud, turn->scratch, &plan);
    if (plan.scan.queries.rows == 0)
        return;
    plan.scan.poll = turn->poll;
    voisin_range work = {&plan.slot, plan.work, plan.bytes - plan.work};
    if (search->unchecked)
        hide_bad_rows(&plan);
    if (plan.rows.screen)
        vs_cpu_update_screen(stream, &plan.rows, 0);
    if (plan.rows.segment_count)
        vs_cpu_tree_build(stream, &plan.rows, plan.rows.segments, work);
    (plan.rows.segment_count ? vs_cpu_tree_scan : vs_cpu_scan)(stream, &plan.scan, work);
    if (search->unchecked)
        mark_bad_queries(&plan.scan);
}

static size_t cloud_bytes(const void *context, const voisin_device *device, int64_t cloud)
{
    cloud_plan plan;
    plan_cloud(context, device, cloud, NULL, &plan);
    return plan.bytes;
}

static vs_cloud_loop loop_of(const vs_cloud_search *search)
{
    bool more_queries = search->queries.points.rows > search->base.points.rows;
    return (vs_cloud_loop){more_queries ? &search->queries : &search->base,
                           cloud_bytes,
                           search_cloud,
                           search,
                           search->poll,
                           false};
}

static size_t search_bytes(const voisin_device *device, const vs_cloud_search *search)
{
    return vs_cloud_loop_bytes(device, loop_of(search));
}

static voisin_status search_clouds(voisin_stream *stream, const vs_cloud_search *search,
                                   voisin_range scratch)
{
    return vs_cloud_loop_run(stream, loop_of(search), scratch);
}

const vs_cloud_kernels vs_cpu_clouds = {
    .search_pays = search_pays,
    .search_bytes = search_bytes,
    .search = search_clouds,
    .sample_bytes = vs_cpu_sample_bytes,
    .sample = vs_cpu_sample,
};
