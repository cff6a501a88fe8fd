/* The inner kernels for product-quantised codes (kernels/pq.h). pq_kernels.h defines them for any
 * width of vector. Encoding gives the same bits at every level. The others only screen rows, and
 * may round as they like. */
#ifndef VS_KERNELS_CPU_PQ_LEVEL_H
#define VS_KERNELS_CPU_PQ_LEVEL_H

#include "kernels/cpu/level.h"
#include "kernels/pq.h"

#define VS_PQ_ENCODE_ROWS 32
#define VS_PQ_BLOCK_ROWS 512 /* A scan scores this many rows before it reranks any. */
#define VS_PQ_LOOKUP_ROWS 8
/* 4-bit codes are kept in slabs of this many rows: [byte of the code][vs_pq_slot of the row]. */
#define VS_PQ_SLAB_ROWS 32

/* Turns a row's sum into its "merit", which is at least minus its key:
 * (constant + per_sum * sum - offsets[row]) * gains[row]. Either array may be NULL. */
typedef struct vs_pq_terms {
    float constant, per_sum;
    const float *offsets, *gains;
} vs_pq_terms;

/* A table for 4-bit codes has two planes of bytes, each [part][entry] for an even number of parts.
 * A value is `step` times (its high byte << `shift`, plus its low byte), rounded down. So a row's
 * sum of floats is at least `least` + `step` * its sum, and at most `missed` above that. If `shift`
 * is 0, the low plane is all zeros. */
typedef struct vs_pq_rounding {
    float least, step, missed;
    int shift;
} vs_pq_rounding;

static inline size_t vs_pq_plane_bytes(vs_pq pq)
{
    return 32 * (size_t)vs_pq_bytes(pq);
}

/* One query's search of some slabs. A slab gets its rows' sums if one of them is at most `limit`,
 * and a few others may too. */
typedef struct vs_slab_query {
    const uint8_t *table;
    int shift;
    uint32_t limit;
    float *sums;
    uint32_t reached; /* Output: a bit for each slab that has its sums. */
} vs_slab_query;

#define VS_PQ_SLAB_QUERIES 4 /* These many share the work of unpacking a slab. */

/* Gives each row a sum. `count` is a multiple of VS_PQ_LOOKUP_ROWS. */
typedef void vs_pq_summer(vs_pq pq, const float *table, const uint8_t *const *rows, int count,
                          float *sums);

typedef struct vs_pq_level {
    int lanes; /* The floats in a vector. */
    /* Finds the codes of one part of VS_PQ_ENCODE_ROWS rows. `values` is [width][row], and the
     * entries are `stride` floats apart. */
    void (*encode)(const float *values, int width, const float *entries, size_t stride, int count,
                   int32_t *codes);
    void (*decode)(vs_pq pq, const uint8_t *codes, const float *entries, const float *origin,
                   float *row);
    float (*dot)(const float *a, const float *b, int count);
    /* |r|^2 + 2 r . origin, for the row r of even 8-bit codes. It interpolates between the first
     * and the last entries, which is far quicker than decoding. */
    float (*even_term)(int dim, const uint8_t *codes, const float *entries, const float *origin);
    /* Fills `table`, which is [part][entry], with the query's products with the entries. */
    void (*tabulate)(vs_pq pq, const float *query, const float *columns, float *table);
    vs_pq_summer *look_up; /* Sums each row's values in the table. */
    /* Sums the products of 6-bit or 8-bit codes, as numbers, with the table's weights. */
    vs_pq_summer *weigh;
    /* The products of packed queries with a panel of VS_PANEL_ROWS rows, which is [dimension][row].
     * Each query's sums are VS_PQ_BLOCK_ROWS after the last one's. */
    void (*multiply)(int dim, const float *queries, int count, const float *panel, float *sums);
    /* For 4-bit codes: each entry's squared distance from the query or, unless `l2`, minus their
     * product, as the two planes. `table` is scratch. */
    vs_pq_rounding (*tabulate_bytes)(vs_pq pq, bool l2, const float *query, const float *columns,
                                     float *table, uint8_t *bytes);
    void (*look_up_slabs)(int code_bytes, const uint8_t *slabs, int slab_count,
                          vs_slab_query *queries, int count);
    /* Replaces sums with merits, and NaN with infinity. Returns whether any reaches `floor`. */
    bool (*find_merits)(vs_pq_terms terms, float floor, int count, float *sums);
} vs_pq_level;

/* Rows are interleaved so that their sums come out of `look_up_slabs` in order, with no shuffle. */
static inline int vs_pq_slot(const vs_pq_level *level, int row)
{
    int run = 4 * level->lanes;
    return row / run * run + row % level->lanes * 4 + row % run / level->lanes;
}

#endif
