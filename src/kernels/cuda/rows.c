/* CUDA's screen, which is a float16 or int8 copy of an index's rows with their error bounds: its
 * layout, its size, and keeping it up to date. */
#include "kernels/cuda/rows.h"

#include "kernels/cuda/entries.h"

/* Making a screen takes about as long as the fallback does for this many queries. */
#define FEWEST_QUERIES 64
/* In fewer dimensions, scaling and testing the sums takes about as long as int8 saves. */
#define FEWEST_INT8_DIMS 256
#define FEWEST_INT8_ROWS (1 << 17)
/* A query has about 10 candidates for each row that it reranks. More would soon overflow. */
#define MOST_INT8_RERANKED 100

void *vs_cuda_take(char *start, size_t *end, int64_t count, size_t size)
{
    size_t offset = vs_size_take(end, (size_t)count, size);
    return start ? start + offset : NULL;
}

vs_cuda_screen vs_cuda_take_screen(char *start, size_t *end, const vs_cuda_rows *base,
                                   int64_t capacity, int tile_rows, bool sampled)
{
    size_t row_bytes = (size_t)base->chunks * VS_CHUNK_BYTES;
    int64_t rows = vs_round_up(capacity, VS_ROW_TILE);
    int64_t samples = sampled ? vs_round_up(vs_div_up(capacity, VS_SAMPLE_RUN), VS_ROW_TILE) : 0;
    vs_cuda_screen screen = {
        .tile_rows = tile_rows,
        .tiles = (int32_t)(rows / VS_ROW_TILE),
        .sample_tiles = (int32_t)(samples / VS_ROW_TILE),
    };
    screen.quantiser = vs_cuda_take(start, end, 1, sizeof(vs_cuda_quantiser));
    screen.centre = vs_cuda_take(start, end, base->dim, sizeof(double));
    screen.quantised = vs_cuda_take(start, end, rows, row_bytes);
    screen.bias = vs_cuda_take(start, end, rows, sizeof(float));
    screen.width = vs_cuda_take(start, end, rows, sizeof(float));
    screen.sample = vs_cuda_take(start, end, samples, row_bytes);
    screen.sample_bias = vs_cuda_take(start, end, samples, sizeof(float));
    if (base->int8) {
        screen.steps = vs_cuda_take(start, end, rows, sizeof(float));
        screen.sample_steps = vs_cuda_take(start, end, samples, sizeof(float));
    }
    return screen;
}

static vs_cuda_codebook codebook_of(const vs_rows *rows)
{
    vs_pq pq = rows->pq;
    if (!pq.bits || !rows->centroids || !rows->centroids->origins.type)
        return (vs_cuda_codebook){0};
    int32_t width = pq.dim / pq.parts;
    int exponent = rows->centroids->reach > 0 ? 14 - ilogbf(rows->centroids->reach) : 0;
    return (vs_cuda_codebook){
        .entries = vs_codebook_array(pq, rows->centroids->origins, VS_CODEBOOK_ENTRIES).data,
        .bits = pq.bits,
        .width = width,
        .reciprocal = pq.parts > 1 ? (uint32_t)vs_div_up((int64_t)1 << 31, width) : 0,
        .scale = ldexpf(1, exponent),
        .inverse_scale = ldexpf(1, -exponent),
    };
}

static vs_cuda_rows without_screen(const vs_rows *rows)
{
    const voisin_array *centroids = vs_origins_of(rows);
    vs_cuda_rows base = {
        .stored = vs_matrix_of(&rows->stored),
        .ids = rows->ids.data,
        .labels = rows->labels.data,
        .centroids = centroids ? centroids->data : NULL,
        .book = codebook_of(rows),
        .metric = rows->metric,
        .count = (int32_t)rows->stored.rows,
        .dim = (int32_t)vs_rows_dim(rows),
        .chunks = 2 * (int32_t)vs_div_up(vs_rows_dim(rows), VS_STEP_DIMS << rows->coarse),
        .lanes = 1,
        .int8 = rows->coarse,
    };
    while (base.lanes < 32 && 16 * base.lanes < base.dim)
        base.lanes *= 2;
    return base;
}

/* The IVF kernels gather rows one by one and sample each query's nearest lists, so their screen has
 * neither tiles nor a sample. */
static size_t lay_out_screen(char *start, const vs_rows *rows, vs_cuda_rows *base)
{
    size_t end = 0;
    bool codes = vs_cuda_reads_codes(rows), gathered = codes || rows->centroids;
    vs_cuda_rows copied = {
        .dim = base->dim, .chunks = codes ? 0 : base->chunks, .int8 = base->int8};
    base->screen = vs_cuda_take_screen(start, &end, &copied, rows->capacity,
                                       gathered ? 1 : VS_ROW_TILE, !gathered);
    if (codes)
        base->screen.gain = vs_cuda_take(start, &end, rows->capacity, sizeof(float));
    return end;
}

vs_cuda_rows vs_cuda_rows_of(const vs_rows *rows)
{
    vs_cuda_rows base = without_screen(rows);
    if (rows->screen)
        lay_out_screen(rows->screen->address, rows, &base);
    return base;
}

size_t vs_cuda_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries)
{
    bool gathered = rows->centroids || vs_cuda_reads_codes(rows);
    int path = gathered ? vs_cuda_matrix_path(device) : device->path & ~VS_PATH_FORCED;
    /* In so few dimensions, neighbours are closer together than float16 can resolve. */
    if (vs_rows_dim(rows) <= VS_POINT_DIM || path == VS_PATH_FALLBACK)
        return 0;
    if (rows->metric == VOISIN_METRIC_HAMMING)
        return 0;
    if (queries < FEWEST_QUERIES && !(device->path & VS_PATH_FORCED))
        return 0;
    vs_cuda_rows base = without_screen(rows);
    return lay_out_screen(NULL, rows, &base);
}

/* int8 halves the time of multiplying. A further row to rerank costs about as much as that saves on
 * 3,000 rows, and its candidates as much as if it had 750 more dimensions. */
int64_t vs_cuda_coarse_limit(const voisin_device *device, const vs_rows *rows)
{
    int64_t count = rows->stored.rows, dim = vs_rows_dim(rows);
    if (rows->centroids || vs_cuda_reads_codes(rows) ||
        !vs_cuda_screen_bytes(device, rows, INT64_MAX))
        return -1;
    return dim < FEWEST_INT8_DIMS || count < FEWEST_INT8_ROWS
               ? 0
               : VS_MIN(count * dim / (3000 * (dim + 750)), MOST_INT8_RERANKED);
}

void vs_launch_fit(vs_cuda_launches *launches, const vs_cuda_rows *base)
{
    vs_cuda_quantise_args args = {.base = *base, .weigh = true};
    if (base->metric == VOISIN_METRIC_COSINE)
        vs_launch(launches, VS_FIT_SCALE, 1, 1, 0, &args);
    args.weigh = false;
    vs_launch(launches, VS_FIT_CENTRE, base->dim, 1, 0, &args);
    vs_launch(launches, VS_FIT_SCALE, 1, 1, 0, &args);
}

void vs_launch_quantise(vs_cuda_launches *launches, const vs_cuda_rows *base, int64_t first)
{
    int64_t tiles = VS_MAX(base->screen.tiles, (int64_t)base->screen.sample_tiles * VS_SAMPLE_RUN);
    vs_cuda_quantise_args args = {
        .base = *base, .first = first, .end = first ? base->count : tiles * VS_ROW_TILE};
    vs_launch_threads(launches, base->screen.gain ? VS_BOUND_CODES : VS_QUANTISE_ROWS,
                      (args.end - first) * VS_ROW_LANES, &args);
}

voisin_status vs_cuda_update_screen(voisin_stream *stream, const vs_rows *rows, int64_t first)
{
    vs_cuda_rows base = vs_cuda_rows_of(rows);
    vs_cuda_launches launches = vs_launches_begin(stream);
    if (first == 0)
        vs_launch_fit(&launches, &base);
    vs_launch_quantise(&launches, &base, first);
    return vs_launches_end(&launches, "quantising rows");
}
