/* CUDA's search of a batch of clouds: in shared memory if they are small, through their trees in a
 * few dimensions, and otherwise by brute force. The number of launches does not depend on the
 * number of clouds. The exception is an unchecked search of clouds so large that each gets a flat
 * scan, for the sake of its screen. */
#include "kernels/cuda/clouds.h"

#include "kernels/cuda/entries.h"

/* A merge into a list takes time in proportion to k. Beyond these, the searches of one cloud are
 * faster, unless the clouds are small. */
#define BATCH_K 512
#define SINGLE_K 256
#define SMALL_CLOUD 4096
/* For one cloud, a warp for each query beats the index's tree, which has a thread for each, from
 * this k on, or up to this many queries for each multiprocessor. Both are the crossover points on
 * Hopper. */
#define WARP_K 16
#define WARP_QUERIES 1024
/* Brute force does about this many multiplications in the time that a flat scan takes to start. One
 * block must not have more than LONGEST_SCAN values to go through. */
#define FLAT_SCAN_WORK 0x1p31
#define LONGEST_SCAN 0x1p20
#define SCREEN_GAIN 4      /* How much faster brute force is on the tensor cores. */
#define FEWEST_SCREENED 32 /* Rows in a cloud, on average. */
/* For one cloud in more than three dimensions, a tree beats the screen from this many pairs. */
#define WIDE_TREE_PAIRS 0x1p32

/* The queries in one launch of a search that can be cancelled. */
#define POLLED_QUERIES (1 << 19)
#define FLAT_SCAN_SCRATCH ((size_t)256 << 20)

int vs_cuda_form_of(const voisin_device *device, const vs_clouds *clouds)
{
    return device->trees < 0 ? -1 : vs_point_form(clouds->points.type, clouds->points.cols);
}

static vs_cuda_cloud_view view_of(const vs_clouds *clouds)
{
    return (vs_cuda_cloud_view){
        .points = vs_matrix_of(&clouds->points),
        .offsets = clouds->offsets.data,
        .count = (int32_t)clouds->count,
        .rows = (int32_t)clouds->points.rows,
        .largest = (int32_t)clouds->largest,
        .dim = (int32_t)clouds->points.cols,
    };
}

vs_cuda_cloud_view vs_cuda_take_view(char *start, size_t *end, const vs_clouds *clouds)
{
    vs_cuda_cloud_view view = view_of(clouds);
    view.bad = clouds->unread ? vs_cuda_take(start, end, 1, sizeof *view.bad) : NULL;
    return view;
}

void vs_launch_offset_check(vs_cuda_launches *launches, vs_cuda_offset_args args)
{
    args.bad = (uint32_t *)args.clouds[0].bad;
    if (args.bad)
        vs_launch(launches, VS_CHECK_OFFSETS, 32, 1, 0, &args);
}

vs_cuda_forest_args vs_cuda_take_forest(char *start, size_t *end, vs_cuda_cloud_view clouds,
                                        int form, int levels)
{
    size_t point_bytes = vs_point_bytes(form);
    vs_cuda_forest_args args = {.clouds = clouds, .forest.levels = levels};
    while (clouds.largest > (int64_t)1 << vs_level_bits(args.forest.levels))
        args.forest.levels++;
    args.forest.points = vs_cuda_take(start, end, clouds.rows, point_bytes);
    args.out =
        vs_cuda_take(start, end, clouds.largest > VS_SORT_TILE ? clouds.rows : 0, point_bytes);
    for (int level = 0; level < args.forest.levels; level++)
        args.forest.boxes[level] =
            vs_cuda_take(start, end, vs_slot_count(&clouds, vs_level_bits(level)), 2 * point_bytes);
    return args;
}

/* The merge passes alternate between the points and their spare copy, and the first is chosen so
 * that the last writes to the points. */
void vs_launch_forest(vs_cuda_launches *launches, vs_cuda_forest_args args, int form)
{
    if (args.clouds.rows == 0)
        return;
    void *points = args.forest.points, *spare = args.out;
    int passes = 0;
    while ((int64_t)VS_SORT_TILE << passes < args.clouds.largest)
        passes++;
    int64_t tiles = vs_slot_count(&args.clouds, VS_SORT_TILE_BITS);
    args.out = passes % 2 ? spare : points;
    vs_launch(launches, VS_CLOUD_SORT + form, tiles, 1, 0, &args);
    for (args.run = VS_SORT_TILE; args.run < args.clouds.largest; args.run *= 2) {
        args.in = args.out;
        args.out = args.in == points ? spare : points;
        vs_launch(launches, VS_CLOUD_MERGE + form, tiles, 1, 0, &args);
    }
    for (; args.level < args.forest.levels; args.level++) {
        args.in = args.out;
        args.out = args.forest.boxes[args.level];
        vs_launch_threads(launches, VS_CLOUD_BOXES + form,
                          32 * vs_slot_count(&args.clouds, vs_level_bits(args.level)), &args);
    }
}

voisin_status vs_launches_pause(vs_cuda_launches *launches, vs_poller *poller, const char *doing)
{
    if (!poller->poll.check)
        return VOISIN_OK;
    voisin_stream *stream = launches->stream;
    VS_TRY(vs_launches_end(launches, doing));
    VS_TRY(voisin_stream_synchronize(stream));
    VS_TRY(vs_poller_check(poller));
    *launches = vs_launches_begin(stream);
    return VOISIN_OK;
}

/* How a batch is searched. Each has its own file in device/. */
typedef enum cloud_method {
    BY_SHARED_MEMORY,
    BY_TREES,
    BY_SCREEN,
    BY_SCAN,
} cloud_method;

static int form_for(const voisin_device *device, const vs_cloud_search *search)
{
    return search->metric == VOISIN_METRIC_L2 ? vs_cuda_form_of(device, &search->base) : -1;
}

static cloud_method method_for(const voisin_device *device, const vs_cloud_search *search)
{
    const vs_clouds *base = &search->base;
    bool bounded = search->metric == VOISIN_METRIC_L2 && base->points.type == VOISIN_TYPE_F32 &&
                   search->output.k <= VS_MOST_BOUNDED - search->exclude_self;
    if (bounded && device->trees <= 0 && base->largest <= VS_SMALL_POINTS &&
        base->points.cols <= VS_SMALL_DIM)
        return BY_SHARED_MEMORY;
    if (form_for(device, search) >= 0)
        return BY_TREES;
    /* Each cloud's codes fill whole tiles, which for tiny clouds would be mostly padding. */
    return bounded && base->points.cols <= VS_SCREENED_DIM &&
                   base->points.rows >= FEWEST_SCREENED * base->count &&
                   vs_cuda_matrix_path(device) != VS_PATH_FALLBACK
               ? BY_SCREEN
               : BY_SCAN;
}

/* Whether the batch's own kernels beat a flat scan of each cloud. */
static bool beats_flat_scans(const voisin_device *device, const vs_cloud_search *search)
{
    cloud_method method = method_for(device, search);
    double values = (double)search->base.largest * (double)search->base.points.cols;
    double most = FLAT_SCAN_WORK * (method == BY_SCREEN ? SCREEN_GAIN : 1);
    return method == BY_SHARED_MEMORY || method == BY_TREES ||
           (values <= LONGEST_SCAN && values * (double)search->queries.largest <= most);
}

static bool search_pays(const voisin_device *device, const vs_cloud_search *search)
{
    int form = form_for(device, search);
    int64_t rows = search->base.largest, queries = search->queries.largest, k = search->output.k;
    if (search->base.count > 1)
        return (k <= BATCH_K || rows <= SMALL_CLOUD) && beats_flat_scans(device, search);
    if (form < 0 || k > SINGLE_K || rows == 0)
        return false;
    /* With VOISIN_TREE=always, a cloud of three dimensions gets the tree that an index would. */
    if (form < 2)
        return !device->trees && vs_cuda_tree_pays(device, rows, queries, k, false) &&
               (k >= WARP_K || queries <= (int64_t)WARP_QUERIES * device->info.units);
    return device->trees ||
           (queries >= SMALL_CLOUD && (double)rows * (double)queries >= WIDE_TREE_PAIRS);
}

static bool takes_flat_scans(const voisin_device *device, const vs_cloud_search *search)
{
    return !search->base.offsets.type && search->base.largest > 0 &&
           !beats_flat_scans(device, search);
}

/* The flat scan of one cloud, and where its parts are in the scratch. It points into itself. */
typedef struct flat_plan {
    vs_rows rows;
    vs_scan scan; /* For a full batch of queries. */
    voisin_buffer screen;
    size_t work, bytes;
} flat_plan;

/* `scratch` has no buffer when the caller only wants the size. */
static void plan_flat_scans(const voisin_device *device, const vs_cloud_search *search,
                            voisin_range scratch, flat_plan *plan)
{
    const voisin_array *points = &search->base.points;
    int64_t count = search->base.largest;
    char *start = vs_cuda_address(scratch);
    *plan = (flat_plan){.rows = {.metric = search->metric, .capacity = count}};
    vs_rows *rows = &plan->rows;
    rows->stored = voisin_array_of(points->type, NULL, count, points->cols);
    rows->stored.stride = vs_array_row_bytes(points);
    rows->stored.data = vs_cuda_take(start, &plan->bytes, count, rows->stored.stride);
    plan->screen.size = vs_cuda_screen_bytes(device, rows, search->queries.largest);
    plan->screen.address = vs_cuda_take(start, &plan->bytes, 1, plan->screen.size);
    rows->screen = plan->screen.size ? &plan->screen : NULL;
    size_t set = vs_size_take(&plan->bytes, 1, vs_set_bytes(count));
    plan->scan = (vs_scan){
        .rows = rows,
        .queries =
            vs_array_slice(search->queries.points, 0, VS_MIN(search->queries.largest, 1 << 24)),
        .output = search->output,
        .exclude_self = search->exclude_self,
        .allowed = {start ? scratch.buffer : &plan->screen, scratch.offset + set,
                    vs_set_bytes(count)},
        .spare = FLAT_SCAN_SCRATCH / 2,
    };
    voisin_array *queries = &plan->scan.queries;
    while (queries->rows > 1024 && vs_cuda_scan_bytes(device, &plan->scan) > FLAT_SCAN_SCRATCH)
        queries->rows = vs_div_up(queries->rows, 2);
    plan->work = vs_size_take(&plan->bytes, 1, vs_cuda_scan_bytes(device, &plan->scan));
}

static voisin_status scan_cloud(voisin_stream *stream, const vs_cloud_search *search, int64_t cloud,
                                const flat_plan *plan, voisin_range work, vs_poller *poller)
{
    int64_t rows = search->base.largest, queries = search->queries.largest;
    voisin_array points = vs_array_slice(search->base.points, cloud * rows, rows);
    vs_cuda_bad_row_args args = {.from = vs_matrix_of(&points),
                                 .clean = vs_matrix_of(&plan->rows.stored),
                                 .finite = vs_range_address(plan->scan.allowed),
                                 .count = (int32_t)rows,
                                 .dim = (int32_t)points.cols};
    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_fill(&launches, args.finite, plan->scan.allowed.size / sizeof *args.finite, 0);
    vs_launch_threads(&launches, VS_HIDE_BAD_ROWS, 32 * rows, &args);
    VS_TRY(vs_launches_end(&launches, "copying a cloud"));
    if (plan->rows.screen)
        VS_TRY(vs_cuda_update_screen(stream, &plan->rows, 0));
    for (int64_t done = 0; done < queries; done += plan->scan.queries.rows) {
        int64_t first = cloud * queries + done;
        int64_t count = VS_MIN(queries - done, plan->scan.queries.rows);
        vs_scan scan = plan->scan;
        scan.self = done;
        scan.queries = vs_array_slice(search->queries.points, first, count);
        scan.output.ids = vs_array_slice(search->output.ids, first, count);
        scan.output.distances = vs_array_slice(search->output.distances, first, count);
        VS_TRY(vs_cuda_scan(stream, &scan, work));
        if (poller->poll.check)
            VS_TRY(voisin_stream_synchronize(stream));
        VS_TRY(vs_poller_check(poller));
    }
    return VOISIN_OK;
}

static voisin_status run_flat_scans(voisin_stream *stream, const vs_cloud_search *search,
                                    voisin_range scratch, vs_poller *poller)
{
    flat_plan plan;
    plan_flat_scans(stream->device, search, scratch, &plan);
    voisin_range work = {scratch.buffer, scratch.offset + plan.work, plan.bytes - plan.work};
    for (int64_t cloud = 0; cloud < search->base.count; cloud++)
        VS_TRY(scan_cloud(stream, search, cloud, &plan, work, poller));
    vs_cuda_bad_row_args args = {.from = vs_matrix_of(&search->queries.points),
                                 .ids = vs_matrix_of(&search->output.ids),
                                 .distances = vs_matrix_of(&search->output.distances),
                                 .k = search->output.k,
                                 .count = (int32_t)search->queries.points.rows,
                                 .dim = (int32_t)search->queries.points.cols};
    vs_cuda_launches launches = vs_launches_begin(stream);
    if (search->unchecked)
        vs_launch_threads(&launches, VS_MARK_BAD_QUERIES, 32 * (int64_t)args.count, &args);
    return vs_launches_end(&launches, "searching clouds");
}

static vs_cuda_cloud_codes take_codes(char *start, size_t *end, const vs_cuda_cloud_view *clouds)
{
    int64_t vectors = vs_slot_count(clouds, VS_SCAN_QUERY_BITS) << VS_SCAN_QUERY_BITS;
    size_t bytes = (size_t)vs_code_steps(clouds->dim) * VS_CODE_STEP * sizeof(uint16_t);
    vs_cuda_cloud_codes codes = {.words = vs_cuda_take(start, end, vectors, bytes)};
    codes.terms = vs_cuda_take(start, end, vectors, 2 * sizeof(float));
    return codes;
}

typedef struct batch_search {
    cloud_method method;
    int form;
    vs_cuda_forest_args trees;
    vs_cuda_cloud_args args;
    size_t bytes;
} batch_search;

static batch_search lay_out(const voisin_device *device, const vs_cloud_search *search, char *start)
{
    batch_search plan = {method_for(device, search), .form = form_for(device, search)};
    vs_cuda_cloud_args *args = &plan.args;
    *args = (vs_cuda_cloud_args){
        .base = vs_cuda_take_view(start, &plan.bytes, &search->base),
        .queries = view_of(&search->queries),
        .rows =
            vs_cuda_rows_of(&(vs_rows){.metric = search->metric, .stored = search->base.points}),
        .ids = vs_matrix_of(&search->output.ids),
        .distances = vs_matrix_of(&search->output.distances),
        .epilogue = search->output.epilogue,
        .k = search->output.k,
        .own = search->own,
        .exclude_self = search->exclude_self,
        .unchecked = search->unchecked,
    };
    if (plan.method == BY_TREES) {
        plan.trees = vs_cuda_take_forest(start, &plan.bytes, args->base, plan.form, 1);
        args->forest = plan.trees.forest;
    } else if (plan.method == BY_SCREEN) {
        args->codes[0] = args->codes[1] = take_codes(start, &plan.bytes, &args->base);
        if (!search->own)
            args->codes[1] = take_codes(start, &plan.bytes, &args->queries);
    }
    return plan;
}

static size_t search_bytes(const voisin_device *device, const vs_cloud_search *search)
{
    if (!takes_flat_scans(device, search))
        return lay_out(device, search, NULL).bytes;
    flat_plan plan;
    plan_flat_scans(device, search, (voisin_range){0}, &plan);
    return plan.bytes;
}

static void launch_codes(vs_cuda_launches *launches, const vs_cuda_cloud_args *args)
{
    for (int side = 0; side <= !args->own; side++) {
        vs_cuda_code_args one = {side ? args->queries : args->base, args->base, args->codes[side]};
        vs_launch(launches, VS_CLOUD_CODES, vs_slot_count(&one.clouds, VS_SCAN_QUERY_BITS), 1, 0,
                  &one);
    }
}

static void launch_search(vs_cuda_launches *launches, const batch_search *plan)
{
    const vs_cuda_cloud_args *args = &plan->args;
    int64_t count = args->end - args->first;
    if (plan->method == BY_SHARED_MEMORY) {
        bool halved = args->base.largest <= VS_SMALL_POINTS / 2;
        vs_launch(launches, (args->base.dim == 3 ? VS_CLOUD_SMALL_3D : VS_CLOUD_SMALL) + halved,
                  count, 1, (VS_SMALL_POINTS >> halved) * (size_t)args->base.dim * sizeof(float),
                  args);
    } else if (plan->method == BY_TREES) {
        vs_launch(launches, args->base.dim == 4 ? VS_CLOUD_WALK_FOUR : VS_CLOUD_WALK + plan->form,
                  vs_div_up(32 * count, VS_CLOUD_WALK_THREADS), 1, 0, args);
    } else if (plan->method == BY_SCREEN) {
        vs_launch(launches, VS_CLOUD_SCREEN, count, 1, 0, args);
    } else {
        bool f64 = args->base.points.type == VOISIN_TYPE_F64;
        vs_launch(launches,
                  (args->rows.metric == VOISIN_METRIC_L2 ? VS_CLOUD_SCAN : VS_CLOUD_PRODUCTS) + f64,
                  count, 1, 0, args);
    }
}

static voisin_status search_clouds(voisin_stream *stream, const vs_cloud_search *search,
                                   voisin_range scratch)
{
    vs_poller poller;
    vs_poller_start(&poller, search->poll);
    if (takes_flat_scans(stream->device, search))
        return run_flat_scans(stream, search, scratch, &poller);
    batch_search plan = lay_out(stream->device, search, vs_cuda_address(scratch));
    vs_cuda_cloud_args *args = &plan.args;
    bool by_trees = plan.method == BY_TREES;
    int64_t total =
        by_trees ? args->queries.rows : vs_slot_count(&args->queries, VS_SCAN_QUERY_BITS);
    int64_t step =
        !search->poll.check ? total : POLLED_QUERIES >> (by_trees ? 0 : VS_SCAN_QUERY_BITS);

    vs_cuda_launches launches = vs_launches_begin(stream);
    vs_launch_offset_check(&launches, (vs_cuda_offset_args){{args->base, args->queries},
                                                            .ids = args->ids,
                                                            .distances = args->distances,
                                                            .rows = args->queries.rows,
                                                            .columns = args->k});
    if (by_trees)
        vs_launch_forest(&launches, plan.trees, plan.form);
    else if (plan.method == BY_SCREEN)
        launch_codes(&launches, args);
    for (; args->first < total; args->first = args->end) {
        if (args->first > 0)
            VS_TRY(vs_launches_pause(&launches, &poller, "searching clouds"));
        args->end = VS_MIN(args->first + step, total);
        launch_search(&launches, &plan);
    }
    return vs_launches_end(&launches, "searching clouds");
}

const vs_cloud_kernels vs_cuda_clouds = {
    .takes_any_input = true,
    .search_pays = search_pays,
    .search_bytes = search_bytes,
    .search = search_clouds,
    .sample_bytes = vs_cuda_sample_bytes,
    .sample = vs_cuda_sample,
};
