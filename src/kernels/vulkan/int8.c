/* The screen's buffer holds the centre, and then each row as an int8 vector: see args.h. */
#include "kernels/vulkan/int8.h"

#include "kernels/vulkan/group.h"

/* In fewer dimensions, neighbours are often closer together than int8 can resolve. */
#define FEWEST_DIMS 32
#define MOST_DIMS 8192
#define FEWEST_ROWS 256
#define FEWEST_QUERIES 64 /* That repay quantising the rows. */
#define FEWEST_PAIRS (1 << 18)
#define MOST_NEED 2048
#define USUAL_CANDIDATES 2048
#define CANDIDATES_PER_RESULT 8 /* For a large k. They also have space for the maxima. */
#define LONGEST_RUN 16
/* A row of the sample that reaches the threshold stands for a few candidates, which together cost
 * as much as multiplying this many rows. */
#define CANDIDATE_COST 250
#define CENTRE_ROWS 63
#define MOST_GROUP_TILES 8
#define REACH_GROUP_TILES 4

static size_t centre_bytes(int64_t dim)
{
    return (size_t)vs_round_up(dim, VS_INT8_STEP) * sizeof(float);
}

size_t vs_int8_vector_bytes(int64_t dim)
{
    return VS_QUAD_BYTES + (size_t)vs_round_up(dim, VS_INT8_STEP);
}

vs_u64 vs_int8_rows_of(const vs_rows *rows)
{
    return vs_vulkan_address(rows->screen->address) + centre_bytes(rows->stored.cols);
}

size_t vs_vulkan_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries)
{
    int64_t dim = rows->stored.cols;
    bool suits = dim >= FEWEST_DIMS && rows->capacity >= FEWEST_ROWS && queries >= FEWEST_QUERIES;
    if ((device->path & ~VS_VULKAN_FORCED) == VS_VULKAN_BY_FLOATS ||
        rows->stored.type != VOISIN_TYPE_F32 || dim <= VS_POINT_DIM || dim > MOST_DIMS ||
        !(suits || device->path & VS_VULKAN_FORCED))
        return 0;
    return centre_bytes(dim) + (size_t)rows->capacity * vs_int8_vector_bytes(dim);
}

int64_t vs_int8_lanes(int64_t dim)
{
    int64_t lanes = 1;
    while (16 * lanes < dim && lanes < VS_GROUP_THREADS)
        lanes *= 2;
    return lanes;
}

static void quantise(vs_vulkan_work *work, const vs_rows *rows, struct vs_vulkan_quantise_args args,
                     int64_t count)
{
    int64_t dim = rows->stored.cols, lanes = vs_int8_lanes(dim);
    args.centre = vs_vulkan_address(rows->screen->address);
    args.dim = (vs_u32)dim;
    args.metric = rows->metric;
    vs_work_cells(work, VS_SHADER_QUANTISE, count, lanes, dim / lanes + VS_KEY_WORK, &args.cells,
                  sizeof args);
}

voisin_status vs_vulkan_update_screen(voisin_stream *stream, const vs_rows *rows, int64_t first)
{
    int64_t dim = rows->stored.cols, count = rows->stored.rows;
    vs_vulkan_work work = vs_work_begin(stream);
    struct vs_vulkan_quantise_args args = {.from = vs_vulkan_matrix_of(&rows->stored),
                                           .centre = vs_vulkan_address(rows->screen->address),
                                           .rows = (vs_u32)count,
                                           .metric = rows->metric};
    if (first == 0)
        vs_work_cells(&work, VS_SHADER_FIT_CENTRE, dim, VS_MIN(count, CENTRE_ROWS), CENTRE_ROWS,
                      &args.cells, sizeof args);
    args.from.data += (vs_u64)first * args.from.stride;
    args.to_stride = vs_int8_vector_bytes(dim);
    args.to = vs_int8_rows_of(rows) + (vs_u64)first * args.to_stride;
    quantise(&work, rows, args, count - first);
    return vs_dispatches_end(&work.series, "quantise rows");
}

/* A threshold is the `need`-th highest of a query's maxima, so there must be several times as many
 * of those. A thinner sample costs less, but lets more candidates through. */
vs_int8_plan vs_int8_plan_of(const vs_scan *scan)
{
    const vs_rows *rows = scan->rows;
    vs_int8_plan plan = {.scanned = rows->stored.rows, .run = 1, .maxima = 1};
    if (rows->centroids)
        plan.scanned = plan.scanned * scan->probes.cols / rows->centroids->stored.rows;
    plan.need = VS_MIN(scan->output.k, rows->stored.rows) + scan->exclude_self;
    if (!rows->screen || vs_scan_is_f64(scan) || scan->filters.size || plan.need > MOST_NEED ||
        plan.scanned < 2 * plan.need || !plan.need)
        return (vs_int8_plan){0};
    while (plan.run < LONGEST_RUN && 10 * plan.run * plan.need <= USUAL_CANDIDATES &&
           4 * plan.run * plan.run * CANDIDATE_COST * plan.need <= plan.scanned)
        plan.run *= 2;
    /* An IVF query's best rows are together in a few lists, and so in a few groups. */
    int64_t fewest_groups = (rows->centroids ? 16 : 4) * plan.need;
    plan.group_rows = plan.need == 1 || plan.scanned / plan.run / 64 >= fewest_groups ? 64 : 4;
    while (plan.maxima < 8 * (plan.need - 1))
        plan.maxima *= 2;
    int64_t most = VS_MAX(USUAL_CANDIDATES, CANDIDATES_PER_RESULT * plan.need);
    plan.capacity = vs_round_up(VS_MIN(16 * plan.run * (plan.need + 1), most), VS_TILE_ROWS);
    plan.quads =
        (int64_t)vs_int8_vector_bytes(rows->stored.cols) / VS_QUAD_BYTES + plan.capacity / 2;
    return plan;
}

/* The float32 rounds take as long for one query as for a few, and rerank more as k grows. Lists
 * always gain, since a round starts with no cutoff in any of them. */
bool vs_int8_pays(const voisin_device *device, const vs_scan *scan, const vs_int8_plan *plan,
                  int64_t queries)
{
    int64_t pairs = VS_MAX(queries, 4) * plan->scanned * VS_MAX(plan->need / 8, 1);
    return plan->quads &&
           (scan->rows->centroids || pairs >= FEWEST_PAIRS || device->path & VS_VULKAN_FORCED);
}

int64_t vs_int8_candidates_at(const vs_int8_block *block)
{
    return block->query_at +
           (int64_t)vs_int8_vector_bytes(block->round.stored.cols) / VS_QUAD_BYTES;
}

void vs_int8_quantise_queries(const vs_int8_block *block)
{
    const vs_vulkan_round *round = &block->round;
    struct vs_vulkan_quantise_args args = {
        .from = {round->records + (vs_u64)VS_QUERY_AT * VS_QUAD_BYTES,
                 .stride = round->record_bytes},
        .to = round->records + (vs_u64)block->query_at * VS_QUAD_BYTES,
        .to_stride = round->record_bytes,
        .bad = round->records + VS_WORD_BAD * sizeof(vs_u32),
        .are_queries = true,
    };
    quantise(block->work, block->scan->rows, args, round->queries);
}

void vs_int8_quantise_points(vs_vulkan_work *work, const vs_rows *rows, const voisin_array *points,
                             vs_u64 to)
{
    struct vs_vulkan_quantise_args args = {.from = vs_vulkan_matrix_of(points),
                                           .to = to,
                                           .to_stride = vs_int8_vector_bytes(points->cols),
                                           .are_queries = true};
    quantise(work, rows, args, points->rows);
}

/* A flat index's workgroups take several tiles each, if there are enough to fill the device. Those
 * of a list take one, as in choose_marker. */
static void multiply_tiles(const vs_int8_block *block, vs_shader shader,
                           struct vs_vulkan_screen_args args, int64_t total)
{
    vs_vulkan_work *work = block->work;
    const vs_rows *centroids = block->scan->rows->centroids;
    int64_t count = args.round.queries, dim = args.round.stored.cols;
    int64_t across = vs_div_up(count, VS_GROUP_THREADS),
            tile_work = VS_TILE_ROWS * vs_div_up(dim + 128, 256);
    int64_t each = across * total / (work->budget.saturating_threads / 4);
    each = VS_MAX(VS_MIN(each, MOST_GROUP_TILES), 1);
    if (centroids) {
        int64_t usual =
            vs_div_up(count * args.probes / centroids->stored.rows + 1, VS_GROUP_THREADS);
        int64_t fewest = vs_div_up(across, work->budget.iterations / (dim / 2 + 64));
        across = VS_MIN(VS_MAX(2 * usual, fewest), across);
        each = 1;
    }
    int64_t threads =
        VS_MAX(vs_round_up(count, VS_GROUP_THREADS), work->budget.saturating_threads / each);
    int64_t most = VS_MAX(VS_MIN(work->budget.work / (threads * tile_work), VS_MOST_GROUPS), 1);
    args.round.tile_step = 1;
    args.round.tile_total = (vs_u32)total;
    for (int64_t first = 0; first < total; first += most) {
        args.round.first_tile = (vs_u32)first;
        args.tiles = (vs_u32)VS_MIN(most, total - first);
        vs_work_spend(work, threads, args.tiles * tile_work);
        vs_dispatch(&work->series, shader, across, vs_div_up(args.tiles, each), &args, sizeof args);
    }
}

/* The spilled rows come first, so that the repeats can be dropped from all the candidates so far.
 * The sample has no spilled rows, since no two of its maxima may come from one row. */
static void multiply_spilled(const vs_int8_block *block, vs_shader shader,
                             struct vs_vulkan_screen_args args)
{
    const vs_rows *rows = block->scan->rows;
    for (int i = 0; i < rows->segment_count; i++) {
        args.round.segment = vs_vulkan_address(rows->segments[i].spilled->address);
        multiply_tiles(block, shader, args, vs_count_tiles(rows, rows->segments[i].count));
    }
    struct vs_vulkan_filter_args repeats = {args.round,   0,           vs_start_of(&rows->labels),
                                            args.visits,  args.probes, args.query_at,
                                            args.capacity};
    vs_work_spend(block->work, args.round.queries, (int64_t)args.capacity * VS_LOOKUP_WORK);
    vs_dispatch(&block->work->series, VS_SHADER_FILTER,
                vs_div_up(args.round.queries, VS_GROUP_THREADS), 1, &repeats, sizeof repeats);
}

/* The variants of int8_screen.comp, in the order of their shaders. */
typedef enum int8_pass {
    SAMPLE,
    SCAN,
    REACH
} int8_pass;

static vs_shader shader_of(const vs_int8_block *block, int8_pass pass)
{
    bool matrices = block->work->series.stream->device->path & VS_VULKAN_BY_MATRICES;
    return (matrices ? VS_SHADER_MATRICES_SAMPLE : VS_SHADER_DOTS_SAMPLE) + pass;
}

static struct vs_vulkan_screen_args describe_pass(const vs_int8_block *block, int8_pass pass,
                                                  vs_u64 visits, int64_t probes)
{
    const vs_rows *rows = block->scan->rows;
    const vs_int8_plan *plan = &block->plan;
    bool sample = pass == SAMPLE;
    struct vs_vulkan_screen_args args = {
        .round = block->round,
        .allowed = vs_address_of(block->scan->allowed),
        .visits = visits,
        .probes = (vs_u32)probes,
        .query_at = (vs_u32)block->query_at,
        .capacity = (vs_u32)(sample ? plan->maxima : plan->capacity),
        .run = (vs_u32)(sample ? plan->run : 1),
        .group_rows = (vs_u32)plan->group_rows,
    };
    args.round.stored.data = vs_int8_rows_of(rows);
    args.round.stored.stride = vs_int8_vector_bytes(rows->stored.cols);
    return args;
}

static void multiply(const vs_int8_block *block, int8_pass pass, vs_u64 visits, int64_t probes)
{
    const vs_rows *rows = block->scan->rows;
    struct vs_vulkan_screen_args args = describe_pass(block, pass, visits, probes);
    vs_shader shader = shader_of(block, pass);
    if (!rows->centroids)
        multiply_tiles(block, shader, args,
                       vs_div_up(rows->stored.rows, (int64_t)args.run * VS_TILE_ROWS));
    if (block->scan->spilled && pass == SCAN)
        multiply_spilled(block, shader, args);
    for (int i = 0; rows->centroids && i < rows->segment_count; i++) {
        args.round.segment = vs_vulkan_address(rows->segments[i].buffer->address);
        multiply_tiles(block, shader, args, vs_count_tiles(rows, rows->segments[i].count));
    }
}

static void select_threshold(const vs_int8_block *block, int64_t capacity, vs_u64 pending)
{
    vs_u64 counts = vs_address_of(block->scan->counts);
    struct vs_vulkan_select_args args = {
        .round = block->round,
        .int8_rows = vs_int8_rows_of(block->scan->rows),
        .pending = pending,
        .reranked = counts ? counts + VS_COUNT_RERANKED * sizeof(uint64_t) : 0,
        .query_at = (vs_u32)block->query_at,
        .capacity = (vs_u32)capacity,
        .need = (vs_u32)block->plan.need,
    };
    int64_t count = args.round.queries;
    bool nearest = block->by_thread && block->plan.need == 1;
    vs_work_spend(block->work, count, capacity * (nearest ? args.round.stored.cols / 16 + 1 : 2));
    vs_dispatch(&block->work->series, VS_SHADER_SELECT + nearest,
                nearest ? vs_div_up(count, VS_GROUP_THREADS) : count, 1, &args, sizeof args);
}

void vs_int8_sample(const vs_int8_block *block, vs_u64 visits, int64_t probes)
{
    multiply(block, SAMPLE, visits, probes);
    select_threshold(block, block->plan.maxima, 0);
}

void vs_int8_scan(const vs_int8_block *block, vs_u64 visits, int64_t probes, vs_u64 pending)
{
    multiply(block, SCAN, visits, probes);
    select_threshold(block, block->plan.capacity, pending);
}

/* A round's work is that of exact keys for all its pairs, which covers this too. */
void vs_int8_reach(const vs_int8_block *block, const vs_vulkan_round *round, int64_t tiles,
                   vs_u64 pending)
{
    struct vs_vulkan_screen_args args = describe_pass(block, REACH, pending, 1);
    args.round.first_tile = round->first_tile;
    args.round.tile_step = round->tile_step;
    args.round.tile_total = round->tile_total;
    args.tiles = (vs_u32)tiles;
    vs_dispatch(&block->work->series, shader_of(block, REACH),
                vs_div_up(round->queries, VS_GROUP_THREADS), vs_div_up(tiles, REACH_GROUP_TILES),
                &args, sizeof args);
}
