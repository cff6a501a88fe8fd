/* The CPU's part of a graph: the sketches that a walk scores, the walk, and the choice of a row's
 * edges. The host also makes that choice for a GPU's index, where the GPU does not. kernels/graph.h
 * has the layout of the graph itself. */
#ifndef VS_KERNELS_CPU_GRAPH_H
#define VS_KERNELS_CPU_GRAPH_H

#include <voisin/index.h>

#include "base/checked.h"
#include "kernels/cpu/cpu.h"
#include "kernels/graph.h"

/* graph_scan.c */

vs_scan_sizer vs_cpu_walk_bytes;
vs_scan_entry vs_cpu_walk;

/* sketch.c
 *
 * A row's sketch is its difference from the rows' centre, rotated, with 4 bits for each dimension.
 * The buffer has a header, and then a sketch for each row. A sketch is blocks of VS_SKETCH_BLOCK
 * dimensions, and then a vs_sketch_factors. Byte j of a block has dimension j in its low half, and
 * dimension j + 32 in its high half. Code u stands for the level 2u - 15. */

#define VS_SKETCH_VERSION 1 /* Files keep sketches as they lie in memory: see saved.h. */
#define VS_SKETCH_BLOCK 64
#define VS_SKETCH_ROUNDS 3     /* Of the rotation. */
#define VS_SKETCH_SAMPLES 1024 /* The centre is fitted to this many rows at most. */

typedef struct vs_sketch_factors {
    float scale, bias;
} vs_sketch_factors;

/* A query, ready to score sketches. With P the product of `codes` and a row's levels, the row's
 * score is bias - scale * step * P. Its key is about slope * score + intercept. */
typedef struct vs_sketch_query {
    const uint8_t *sketches;
    size_t stride;
    int64_t depth;
    const int8_t *codes;
    int32_t sum; /* Of the codes. */
    float step;
    double slope, intercept;
    /* The factors' offset in a sketch. Codes and bits have none, and give their last byte's. */
    size_t factors;
    size_t lead; /* The bytes to prefetch from the start of a sketch, beside the factors' line. */
    float norm;  /* Of the query's residual. */
} vs_sketch_query;

static inline int64_t vs_sketch_depth(int64_t dim)
{
    return vs_round_up(dim, VS_SKETCH_BLOCK);
}

/* With this stride, no sketch lies in more cache lines than it must. */
static inline size_t vs_sketch_stride(int64_t dim)
{
    return (size_t)vs_sketch_depth(dim) / 2 + 32;
}

/* Finds the sketches of up to four rows. The last stands in for any that are missing. */
VS_INLINE void vs_sketch_find(const vs_sketch_query *query, const int32_t *rows, int count,
                              const uint8_t *sketches[4])
{
    VS_UNROLL
    for (int i = 0; i < 4; i++)
        sketches[i] = query->sketches + (size_t)rows[VS_MIN(i, count - 1)] * query->stride;
}

/* Prefetches the sketches of `count` rows, if that is above 0. */
VS_INLINE void vs_sketch_fetch(const vs_sketch_query *query, const int32_t *rows, int count)
{
    for (int first = 0; first < count; first += 4) {
        const uint8_t *sketches[4];
        vs_sketch_find(query, rows + first, count - first, sketches);
        for (size_t at = 0; at < query->lead; at += 64) {
            VS_UNROLL
            for (int i = 0; i < 4; i++)
                vs_fetch_far(sketches[i] + at);
        }
        VS_UNROLL
        for (int i = 0; i < 4; i++)
            vs_fetch_far(sketches[i] + query->factors);
    }
}

/* NaN becomes 0. */
static inline float vs_sketch_clamp(float value, float most)
{
    value = value > 0 ? value : 0;
    return value < most ? value : most;
}

size_t vs_sketch_header_bytes(int64_t dim);

/* 0 for bits, and for rows that are too short to gain from sketches. */
size_t vs_sketch_bytes(voisin_metric metric, int64_t dim, int64_t capacity);

/* Each thread that encodes rows or a query needs this much scratch, aligned to 64 bytes. */
size_t vs_sketch_scratch(int64_t dim);

/* Fills the header from min(count, VS_SKETCH_SAMPLES) = n rows: those numbered count * i / n. */
void vs_sketch_fit(const vs_rows *rows, void *header, void *scratch);

/* Writes the sketches of the rows from `first` on, from `to` on. The scratch is for all threads. */
void vs_sketch_rows(const voisin_device *device, const vs_rows *rows, int64_t first,
                    const void *header, uint8_t *to, void *scratch);

/* The result points into the scratch. */
vs_sketch_query vs_sketch_query_of(const vs_level *level, const vs_rows *rows, vs_row query,
                                   void *scratch);

/* A query that scores only the start of each sketch, if they are long. Sets `*error` to what that
 * typically changes a score by. */
vs_sketch_query vs_sketch_query_shortened(const vs_sketch_query *query, float *error);

/* graph_prune.c */

/* One thread's means of choosing edges. */
typedef struct vs_pruner vs_pruner;

size_t vs_pruner_bytes(int64_t dim, int64_t degree);

/* Makes a pruner in memory that is aligned to 64 bytes. The rows are in host memory. */
vs_pruner *vs_pruner_at(void *memory, const voisin_device *cpu, const vs_rows *rows,
                        int64_t degree);

/* Starts the choice of one row's edges. */
void vs_pruner_begin(vs_pruner *pruner, int32_t row);

/* The distance from that row to another, as the choice measures it. */
double vs_pruner_length(const vs_pruner *pruner, int32_t other);

/* Any number of candidates may be offered. They may repeat, and the row itself is ignored. Up to
 * `degree` of them may be `pinned`, and those are sure to be chosen. */
void vs_pruner_offer(vs_pruner *pruner, int32_t candidate, bool pinned);

/* Writes `degree` edges, the nearest first, padded with VS_NO_EDGE. */
void vs_pruner_end(vs_pruner *pruner, int32_t *edges);

/* graph_simd.c */

#define VS_PRODUCTS 4

/* Every SIMD level's kernels give the same bits. */
typedef struct vs_graph_kernels {
    /* Writes the scores of `count` rows, and padding up to a multiple of 4. Meanwhile it prefetches
     * the sketches of the `coming` rows, one for each that it scores: a processor drops most of a
     * long burst of prefetches. */
    void (*score)(const vs_sketch_query *query, const int32_t *rows, int count,
                  const int32_t *coming, int coming_count, float *scores);
    /* The same for rows of bits, which are their own sketches. The query's `depth` counts bytes. */
    void (*score_bits)(const vs_sketch_query *query, const int32_t *rows, int count,
                       const int32_t *coming, int coming_count, float *scores);
    int32_t (*hamming)(const uint8_t *a, const uint8_t *b, size_t bytes);
    /* Makes `values` into (values - centre) * unit, and writes those in float32 too. */
    void (*centre)(double *values, const double *centre, double unit, int64_t dim, float *to);
    /* The sketches' rotation, with `depth` signs for each round. */
    void (*rotate)(float *values, const float *signs, int64_t depth);
    /* Rounds the values to multiples of the step that it returns, and sums the multiples. */
    float (*quantise)(const float *values, int64_t depth, int8_t *codes, int32_t *sum);
    /* The sum of code * (code * quadratic + linear) over the dimensions. `spare` is for `dim`. */
    float (*weigh)(const uint8_t *codes, const float *quadratic, const float *linear, int64_t dim,
                   float *spare);
    float (*dot)(const float *a, const float *b, int64_t dim);
    /* Writes gain * row - origin, and returns its squared norm. */
    float (*subtract)(const float *row, float gain, const float *origin, int64_t dim, float *to);
    /* Rounds gain * values towards zero. Here and below, `depth` is a multiple of 16. */
    void (*round)(const float *values, float gain, int64_t depth, int16_t *to);
    /* The products of `a` with each of the others. */
    void (*products)(const int16_t *a, const int16_t *const others[VS_PRODUCTS], int64_t depth,
                     int32_t to[VS_PRODUCTS]);
} vs_graph_kernels;

const vs_graph_kernels *vs_graph_kernels_of(const vs_level *level);

#endif
