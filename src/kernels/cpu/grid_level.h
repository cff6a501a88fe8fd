/* The inner kernels for grid codes (kernels/grid.h), of which each SIMD level has a table. Every
 * level gives the same bits.
 *
 * A scan scores panels, which are 16 stored rows transposed: [word][row], the two factors last.
 * Each row's sum then stays in its own SIMD lane. In an "unpacked" panel each code has a byte to
 * itself, so a word is one step. Panels are aligned to 64 bytes. */
#ifndef VS_KERNELS_CPU_GRID_LEVEL_H
#define VS_KERNELS_CPU_GRID_LEVEL_H

#include "kernels/cpu/level.h"
#include "kernels/grid.h"

/* One query in one list, apart from its int8 codes. */
typedef struct vs_grid_member {
    vs_grid_terms terms;
    int32_t sum;  /* Of the codes. */
    float cutoff; /* A row is kept unless its score is above this. */
} vs_grid_member;

/* The operands of one call of the `score` kernel: a few queries and one block of rows. */
typedef struct vs_grid_tile {
    int bits;
    bool packed; /* A byte has several codes. There is then only one query. */
    int words;   /* Of one row's codes, in these panels. */
    int depth;   /* The dimensions in those words. */
    const uint32_t *rows;
    size_t
        ahead;  /* A few queries prefetch at this offset from what they read. It may wrap around. */
    int panels; /* 1 to VS_BLOCK_PANELS. */
    int queries; /* 1 to VS_TILE_QUERIES. */
    const vs_grid_member *members;
    const int8_t *codes; /* [query][depth], padded with zeros. None is -128. */
    float *scores;       /* Output: [query][VS_BLOCK_PANELS][row], aligned to 64 bytes. */
} vs_grid_tile;

/* The kernels that grid_floats.h defines for any instruction set. */
typedef struct vs_grid_floats {
    void (*rotate)(vs_grid grid, bool inverse, float *values);
    /* Overwrites the rotated row, and returns whether it is in range. */
    bool (*encode)(vs_grid grid, bool l2, float *values, const float *origin, uint32_t *stored);
    /* Writes the first `dim` codes of a rotated query's residual. `buffer` is for `dim` floats. */
    vs_grid_member (*quantise)(vs_grid grid, bool l2, float caution, const float *query,
                               float query_norm, const float *origin, float *buffer, int8_t *codes);
    /* Makes a panel of 16 stored rows, which have `words` words with their factors. */
    void (*transpose)(const uint32_t *const rows[VS_PANEL_ROWS], int words, uint32_t *panel);
    /* Unpacks a panel whose rows have `words` words of codes. */
    void (*unpack)(int bits, int words, const uint32_t *from, uint32_t *to);
} vs_grid_floats;

typedef struct vs_grid_level {
    const vs_grid_floats *floats;
    /* Writes the tile's scores, and `panels` masks of kept rows for each query. Returns whether any
     * row was kept. */
    bool (*score)(const vs_grid_tile *tile, vs_masks *masks);
} vs_grid_level;

extern const vs_grid_floats vs_grid_floats_reference, vs_grid_floats_avx2;

static inline size_t vs_grid_panel_words(int words)
{
    return (size_t)(words + VS_GRID_FACTORS) * VS_PANEL_ROWS;
}

VS_INLINE const uint32_t *vs_grid_panel_at(const vs_grid_tile *tile, int panel)
{
    return tile->rows + (size_t)panel * vs_grid_panel_words(tile->words);
}

VS_INLINE float *vs_grid_scores_at(const vs_grid_tile *tile, int query, int panel)
{
    return tile->scores + (ptrdiff_t)(query * VS_BLOCK_PANELS + panel) * VS_PANEL_ROWS;
}

/* The product of a query's codes and a row's levels is this, plus twice their product with the
 * row's codes. With `centred`, 128 has been taken from each 8-bit code. */
VS_INLINE int32_t vs_grid_start(const vs_grid_member *member, int bits, bool centred)
{
    return centred ? member->sum : -member->sum * ((1 << bits) - 1);
}

#endif
