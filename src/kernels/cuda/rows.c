#include "kernels/cuda/rows.h"

#include "base/checked.h"
#include "kernels/cuda/module.h"
#include "runtime/buffer.h"

/* Making a screen takes about as long as a plain scan for this many queries. */
#define QUERIES_TO_REPAY 64

void *vs_cuda_carve(char *start, size_t *end, int64_t count, size_t size)
{
    size_t offset = vs_size_take(end, (size_t)count, size);
    return start ? start + offset : NULL;
}

static int32_t chunks_of(int64_t dim)
{
    return (int32_t)(vs_round_up(dim, VS_STEP_DIMS) / VS_CHUNK_DIMS);
}

static size_t lay_out(char *start, int64_t dim, int64_t capacity, vs_screen *screen)
{
    size_t end = 0, row_bytes = (size_t)chunks_of(dim) * VS_CHUNK_BYTES;
    int64_t rows = vs_round_up(capacity, VS_ROW_TILE);
    int64_t sampled = vs_round_up(vs_div_up(capacity, VS_SAMPLE_RUN), VS_ROW_TILE);
    screen->tiles = (int32_t)(rows / VS_ROW_TILE);
    screen->sample_tiles = (int32_t)(sampled / VS_ROW_TILE);
    screen->frame = vs_cuda_carve(start, &end, 1, sizeof(vs_frame));
    screen->centre = vs_cuda_carve(start, &end, dim, sizeof(double));
    screen->narrow = vs_cuda_carve(start, &end, rows, row_bytes);
    screen->bias = vs_cuda_carve(start, &end, rows, sizeof(float));
    screen->width = vs_cuda_carve(start, &end, rows, sizeof(float));
    screen->sample = vs_cuda_carve(start, &end, sampled, row_bytes);
    screen->sample_bias = vs_cuda_carve(start, &end, sampled, sizeof(float));
    return end;
}

vs_base vs_cuda_base(const vs_rows *rows)
{
    vs_base base = {
        .stored = vs_matrix_of(&rows->stored),
        .metric = rows->metric,
        .count = (int32_t)rows->stored.rows,
        .dim = (int32_t)rows->stored.cols,
        .chunks = chunks_of(rows->stored.cols),
    };
    if (rows->screen)
        lay_out(rows->screen->address, base.dim, rows->capacity, &base.screen);
    return base;
}

voisin_status vs_cuda_store(voisin_stream *stream, const voisin_array *from, const voisin_array *to,
                            voisin_range first_bad, int64_t number)
{
    vs_store_args args = {
        .from = vs_matrix_of(from),
        .to = vs_matrix_of(to),
        .first_bad = vs_range_address(first_bad),
        .elements = from->rows * from->cols,
        .dim = (int32_t)from->cols,
        .number = (uint32_t)number,
    };
    int64_t groups =
        VS_MIN(vs_div_up(args.elements, VS_THREADS), (int64_t)stream->device->info.units * 32);
    vs_launches launches = vs_launches_begin(stream);
    vs_launch(&launches, VS_STORE, groups, 1, 0, &args);
    return vs_launches_end(&launches, "storing rows");
}

size_t vs_cuda_screen_bytes(const voisin_device *device, const vs_rows *rows, int64_t queries)
{
    int64_t dim = rows->stored.cols;
    /* In so few dimensions neighbours are closer than float16 can tell. */
    if (dim <= VS_WIDE_DIM || (device->path & ~VS_PATH_FORCED) == VS_PATH_PLAIN)
        return 0;
    if (queries < QUERIES_TO_REPAY && !(device->path & VS_PATH_FORCED))
        return 0;
    return lay_out(NULL, dim, rows->capacity, &(vs_screen){0});
}

voisin_status vs_cuda_derive(voisin_stream *stream, const vs_rows *rows, int64_t first)
{
    vs_derive_args args = {.base = vs_cuda_base(rows), .first = first, .end = rows->stored.rows};
    vs_launches launches = vs_launches_begin(stream);
    if (first == 0) {
        args.weigh = true;
        if (rows->metric == VOISIN_METRIC_COSINE)
            vs_launch(&launches, VS_FIT_SCALE, 1, 1, 0, &args);
        args.weigh = false;
        vs_launch(&launches, VS_FIT_CENTRE, args.base.dim, 1, 0, &args);
        vs_launch(&launches, VS_FIT_SCALE, 1, 1, 0, &args);
        /* Every place in the screen that no row has yet becomes padding. */
        args.end = (int64_t)args.base.screen.sample_tiles * VS_ROW_TILE * VS_SAMPLE_RUN;
    }
    vs_launch(&launches, VS_NARROW_ROWS, vs_div_up(args.end - first, VS_THREADS / VS_NARROW_LANES),
              1, 0, &args);
    return vs_launches_end(&launches, "narrowing rows");
}
