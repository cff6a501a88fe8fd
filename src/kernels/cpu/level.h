/* The inner kernels of the CPU's search, and the data layouts that they read. Each SIMD level
 * (AVX2, NEON and so on) supplies one vs_level, a table of these kernels.
 *
 * Rows are grouped in panels of 16, and a block is up to 16 panels. A kernel answers with a 16-bit
 * mask for each query and panel: bit r is set if row r of the panel may be in the query's top k.
 * docs/internals/kernels-cpu.md describes the design, and bounds.md the error bound. */
#ifndef VS_KERNELS_CPU_LEVEL_H
#define VS_KERNELS_CPU_LEVEL_H

#include <string.h>

#include <voisin/search.h>

#define VS_PANEL_ROWS 16
#define VS_BLOCK_PANELS 16 /* The most panels in one call of a kernel. */
#define VS_TILE_QUERIES 6  /* The most queries in one call of any level's screen. */

/* Rows with fewer dimensions than this are "short": scoring them in float64, a panel at a time, is
 * cheap enough to do for every row. */
#define VS_LONG_DIM 16

/* A step is 4 dimensions, which one instruction multiplies and sums. A span is 128 dimensions, the
 * most that a level sums in 16 bits before it widens the sums to 32. */
#define VS_STEP 4
#define VS_STEP_BYTES ((size_t)VS_STEP * VS_PANEL_ROWS)
#define VS_SPAN 128

#define VS_COMPACT_STEP 64 /* The `find_floor` and `compact` kernels take multiples of this. */

#define VS_STREAM_BYTES 2048 /* Prefetch distance of kernels that read one panel at a time. */

#define VS_INLINE static inline __attribute__((always_inline))
#ifdef VS_SANITIZED /* Instrumented loops take minutes to unroll, and GCC refuses some. */
#define VS_UNROLL
#else
#define VS_UNROLL _Pragma("GCC unroll 32")
#endif

/* The int8 codes that a level can multiply without overflow. */
typedef struct vs_code_format {
    int limit; /* The largest absolute value of a code. */
    int zero;  /* Added to each code of a row as it is stored, modulo 256. */
    /* The level sums a span in two 16-bit SIMD lanes for each row: one for the first two dimensions
     * of every step, and one for the last two. The quantiser then keeps the sum of the squared
     * codes in each lane within INT16_MAX. By Cauchy-Schwarz, a lane's inner product fits in 16
     * bits too. */
    bool int16_lanes;
} vs_code_format;

/* 16 quantised rows. Row r is approximately scale[r] times its codes. Aligned to 64 bytes. */
typedef struct vs_panel {
    float scale[VS_PANEL_ROWS];
    float norm[VS_PANEL_ROWS];  /* The norm of scale * codes. */
    float error[VS_PANEL_ROWS]; /* An upper bound on the norm of (row - scale * codes). */
    /* -|row|^2 / 2 for l2, and otherwise 0. +infinity for a row that is too large to have a bound,
     * which the screen then always keeps. */
    float bias[VS_PANEL_ROWS];
    uint8_t codes[]; /* [step][row][VS_STEP], padded with the code for 0. */
} vs_panel;

/* A quantised query's terms in the screen's sum: see vs_screen_kernel. `error`, `norm` and `margin`
 * are in units of the query's scale. */
typedef struct vs_query_bound {
    float error;
    float norm;
    float inverse; /* 1 / the query's scale. Above 0. */
    /* From the query's cutoff, so it falls as better rows are found. May be +infinity. */
    float margin;
    /* What an integer sum starts at, to cancel the format's `zero`: -zero * the sum of the
     * codes. */
    int32_t start;
} vs_query_bound;

/* The operands of one call of the screen kernel: a few queries and one block of rows. */
typedef struct vs_cpu_tile {
    const vs_code_format *format;
    int64_t depth; /* Dimensions, rounded up to whole steps. */
    const vs_panel *rows;
    int panels;  /* 1 to VS_BLOCK_PANELS. */
    int queries; /* 1 to the level's `tile_queries`. */
    const vs_query_bound *bounds;
    const int8_t *codes; /* [query][depth]. */
    /* [query][span][lane]: the query bound's `start` for each 16-bit lane, modulo 2^16. */
    const uint16_t *starts;
    /* Optional: where to write the screen's sums, `sums_stride` floats apart for each query. Every
     * query's sums are aligned to 64 bytes. */
    float *sums;
    int64_t sums_stride;
} vs_cpu_tile;

/* A block of short rows, converted to float64 and transposed. */
typedef struct vs_short_rows {
    voisin_metric metric;
    int dim;
    int panels;
    /* [panel][column][row], aligned to 64 bytes. Unless the metric is l2, one more column holds
     * each row's vs_row_weight. */
    const double *values;
} vs_short_rows;

typedef struct vs_masks {
    uint16_t panel[VS_BLOCK_PANELS];
} vs_masks;

/* The screen. With D the exact inner product of a query's codes and a row's, the screen's sum is
 *
 *     D * scale + (query.error * norm + (query.norm * error + (query.inverse * bias + margin)))
 *
 * in float32, fused or not. The row is kept for that query unless the sum is negative. Writes
 * `panels` masks for each query and nothing else, and returns whether any row was kept. If the tile
 * has `sums`, the kernel writes the sums there instead of masks, and returns false. */
typedef bool vs_screen_kernel(const vs_cpu_tile *tile, vs_masks *masks);

/* Keeps the rows whose key is at most `cutoff`. The key is vs_exact_short, times `gain` unless the
 * metric is l2. Writes `panels` masks and nothing else, and returns whether any row was kept. */
typedef bool vs_filter_short_kernel(const vs_short_rows *rows, const double *query, double gain,
                                    double cutoff, vs_masks *masks);

/* Returns the same bits as vs_exact_long. The row needs only a float's alignment. */
typedef double vs_exact_kernel(voisin_metric metric, const float *query, const float *row,
                               int64_t dim);

/* Likewise for a float64 query. The row is float64 if `f64`, and otherwise float32. */
typedef double vs_exact_f64_kernel(voisin_metric metric, const double *query, const void *row,
                                   bool f64, int64_t dim);

typedef struct vs_estimate {
    const float *query, *row;
    float sum;    /* The sum of squared differences for l2, and otherwise of products. */
    float square; /* The row's squared norm, unless the metric is l2. */
} vs_estimate;

/* Computes each pair's `sum` and `square` in float32, for rows that are not short. No term goes
 * through more than dim / 8 + 12 roundings, which vs_least_key relies on. */
typedef void vs_estimate_kernel(bool l2, int64_t dim, int count, vs_estimate *pairs);

/* The same estimates, for one query and some evenly spaced rows. */
typedef struct vs_estimates {
    bool l2;
    int64_t dim;
    const float *query;
    const char *rows;
    size_t stride;
    int count;
    float *sums, *squares; /* Outputs, with space for a multiple of 4. l2 has no squares. */
    /* Outputs: the least sum for l2 and otherwise the highest, or NaN if any is not finite. */
    float best, least_square, most_square;
} vs_estimates;

typedef void vs_estimates_kernel(vs_estimates *task);

#define VS_NEAREST_POINTS 32
#define VS_NEAREST_CENTROIDS 4

typedef struct vs_nearest {
    bool l2, wants_squares;
    int count; /* Of centroids. More are there to be read, up to a multiple of VS_NEAREST_CENTROIDS.
                */
    int64_t dim;
    const float *centroids; /* [centroid][dim]. */
    const float *columns;   /* [dim][point]. */
    /* Outputs, for each point: its two highest scores, the first centroid that has the highest, and
     * its own squared norm, which is 0 unless `wants_squares`. */
    float best[VS_NEAREST_POINTS], second[VS_NEAREST_POINTS], squares[VS_NEAREST_POINTS];
    int32_t labels[VS_NEAREST_POINTS];
} vs_nearest;

/* Scores every centroid for each point, in float32. A score is minus the sum of the squared
 * differences for l2, and otherwise the sum of the products. */
typedef void vs_nearest_kernel(vs_nearest *task);

/* Quantises one vector: see quantise.h. Writes no codes if the vector is too large to have a
 * bound. */
struct vs_quantise_input;
struct vs_quantise_output;
typedef struct vs_quantise_result vs_quantise_kernel(const struct vs_quantise_input *from,
                                                     const vs_code_format *format,
                                                     const struct vs_quantise_output *to);

/* The next two kernels serve the warm-up. `count` is a multiple of VS_COMPACT_STEP, and the values
 * are aligned to 64 bytes and are not NaN.
 *
 * Returns approximately the `wanted`-th highest value: usually that many values are at or above the
 * result, and few more. `buffer` is scratch for `count` floats. */
typedef float vs_floor_kernel(const float *values, int count, int wanted, float *buffer);

/* Writes the positions of the values that are at or above `floor`, in order, and returns how
 * many. */
typedef int vs_compact_kernel(const float *values, int count, float floor, uint16_t *positions);

/* Searches the trees for one finite query of 3 dimensions, and leaves the results, sorted, in
 * `walk->top_k`. See tree.h. */
struct vs_walk;
typedef void vs_walk_kernel(struct vs_walk *walk, const double *query);

typedef struct vs_level {
    const char *name;
    bool (*usable)(void); /* Whether this processor can run the level. */
    vs_code_format format;
    int lanes; /* The float32 values in one vector. */
    int tile_queries;
    int tile_panels; /* Blocks run fastest in multiples of this. It divides VS_BLOCK_PANELS. */
    int block_bytes; /* The size of a block that stays in the L1 cache. */
    vs_quantise_kernel *quantise;
    vs_screen_kernel *screen;
    vs_floor_kernel *find_floor;
    vs_compact_kernel *compact;
    bool (*all_finite)(const float *values, int64_t count);
    vs_estimate_kernel *estimate;
    vs_estimates_kernel *estimate_rows;
    vs_nearest_kernel *nearest;
    vs_filter_short_kernel *filter_short;
    vs_exact_kernel *exact;
    vs_exact_f64_kernel *exact_f64;
    vs_walk_kernel *walk;
    const struct vs_grid_level *grid; /* See grid_level.h. */
    const struct vs_pq_level *pq;     /* See pq_level.h. */
} vs_level;

/* This architecture's levels in ascending order, the reference first. `device->path` indexes it. */
extern const vs_level *const vs_levels[];
extern const int vs_level_count;

extern const vs_level vs_level_reference, vs_level_avx2, vs_level_avx512vnni, vs_level_neon,
    vs_level_neondot;

/* Kernels that more than one level uses. */
vs_filter_short_kernel vs_filter_short_avx2;
vs_exact_kernel vs_exact_reference;
vs_walk_kernel vs_walk_reference, vs_walk_avx2, vs_walk_neon;

extern const struct vs_grid_level vs_grid_reference, vs_grid_avx2, vs_grid_avx512vnni, vs_grid_neon,
    vs_grid_neondot;
extern const struct vs_pq_level vs_pq_reference, vs_pq_avx2, vs_pq_avx512, vs_pq_neon;

voisin_status vs_cpu_choose_level(voisin_device *device);

static inline size_t vs_panel_bytes(int64_t depth)
{
    return sizeof(vs_panel) + (size_t)depth * VS_PANEL_ROWS;
}

static inline const vs_panel *vs_panel_at(const vs_panel *first, int64_t depth, int64_t index)
{
    return (const vs_panel *)((const char *)first + (size_t)index * vs_panel_bytes(depth));
}

VS_INLINE float *vs_sums_at(const vs_cpu_tile *tile, int64_t query, int64_t panel)
{
    return tile->sums + query * tile->sums_stride + panel * VS_PANEL_ROWS;
}

/* How many of a vs_cpu_tile's `starts` belong to one query. */
static inline int64_t vs_start_count(int64_t depth)
{
    return 2 * ((depth + VS_SPAN - 1) / VS_SPAN);
}

/* Loads four bytes to broadcast: one step of a query's codes, or its two starts for one span. */
VS_INLINE int32_t vs_load_word(const void *bytes)
{
    int32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Prefetches a line into the L2 cache, which has more loads in flight than the L1 cache. For
 * scattered rows, that is nearly twice as fast. */
VS_INLINE void vs_fetch_far(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

/* A tile of few queries is limited by memory, so it prefetches `bytes` ahead. That address may be
 * past the end of the panels, which is harmless for a prefetch. */
VS_INLINE void vs_stream_ahead(const void *codes, int queries, size_t bytes)
{
    if (queries <= 3)
        vs_fetch_far((const void *)((uintptr_t)codes + bytes));
}

/* The same for the four float arrays at the start of a panel. */
VS_INLINE void vs_stream_terms(const vs_panel *panel, int queries, size_t bytes)
{
    VS_UNROLL
    for (size_t at = 0; at < sizeof *panel; at += VS_STEP_BYTES)
        vs_stream_ahead(panel, queries, bytes + at);
}

/* Calls `body(tile, masks, n)` with the tile's number of queries as a constant. The compiler then
 * specialises the body for each number, and keeps its sums in registers. */
#define VS_BY_QUERIES(body, tile, masks)                                                           \
    ((tile)->queries == 6   ? body(tile, masks, 6)                                                 \
     : (tile)->queries == 5 ? body(tile, masks, 5)                                                 \
     : (tile)->queries == 4 ? body(tile, masks, 4)                                                 \
     : (tile)->queries == 3 ? body(tile, masks, 3)                                                 \
     : (tile)->queries == 2 ? body(tile, masks, 2)                                                 \
                            : body(tile, masks, 1))

#endif
