/* The state of a pass (pass.h), and the functions of rerank.c. pass.c finds the rows that may be
 * results, and calls rerank.c to score those exactly.
 *
 * A "member" is a query's index within the pass's group. A "survivor" is a pair of a member and a
 * row that neither the screen nor the query's own filter rules out. */
#ifndef VS_KERNELS_CPU_PASS_STATE_H
#define VS_KERNELS_CPU_PASS_STATE_H

#include "kernels/cpu/batch.h"

#define VS_BLOCK_ROWS (VS_BLOCK_PANELS * VS_PANEL_ROWS)
#define VS_GROUP_QUERIES 384
#define VS_QUEUE_LENGTH 64

/* The warm-up covers at most VS_WARM_UP_ROWS rows, and stores at most VS_WARM_UP_SUMS sums at
 * once. */
#define VS_WARM_UP_ROWS 4096
#define VS_WARM_UP_SUMS (48 << 10)

/* A set of positions in a block: position i is bit i % 64 of word i / 64. */
typedef struct vs_block_set {
    uint64_t word[VS_BLOCK_ROWS / 64];
} vs_block_set;

/* Up to VS_BLOCK_ROWS consecutive positions of a vs_row_range, from the start of a panel. */
typedef struct vs_row_block {
    const int32_t *rows; /* The row number at each position. NULL: position i is row `first + i`. */
    const vs_panel *panels;
    int64_t first;
    int count;
    vs_block_set live; /* The positions to scan: those in both the range and `allowed`. */
} vs_row_block;

typedef struct vs_survivor {
    int32_t member, row;
} vs_survivor;

/* The sets of identical rows in the current block, found on demand. */
typedef struct vs_duplicates {
    vs_block_set known;
    /* For each position in `known`: the position of the duplicate that has the lowest id. */
    uint8_t least[VS_BLOCK_ROWS];
    vs_block_set sets[VS_BLOCK_ROWS]; /* Each set, stored at the position that `least` gives. */
} vs_duplicates;

typedef struct vs_cpu_pass {
    const vs_cpu_batch *batch;
    int64_t block_rows, seen;
    bool crowded; /* The last block had several survivors for each of its rows. */
    bool spilled; /* The rows are in their second lists. */
    size_t row_bytes;
    int64_t counts[VS_COUNTS]; /* Added to the scan's counts when the pass ends. */

    /* The group: each member's query and, with a screen, its operands for a vs_cpu_tile. */
    int count;
    bool cold; /* Some member had no cutoff yet when it was added. */
    /* The float32 estimate applies: rows are not short, and neither they nor any member need
     * float64. */
    bool estimable;
    vs_cpu_query *queries[VS_GROUP_QUERIES];
    double cutoffs[VS_GROUP_QUERIES]; /* The cutoff that each bound's margin was computed from. */
    vs_query_bound bounds[VS_GROUP_QUERIES];
    int8_t *codes;
    uint16_t *starts;

    int queued;
    vs_survivor queue[VS_QUEUE_LENGTH];
    int misses; /* Above 0 while most survivors turn out to be beyond the cutoff. */
    /* A running count of recent survivors that tied with the k-th result and lost by id. */
    int ties;
    vs_duplicates duplicates;

    /* Under a sparse filter, allowed rows are copied here until they fill a block. */
    int gathered;
    int32_t gathered_rows[VS_BLOCK_ROWS];
    vs_panel *gathered_panels;

    float *row;      /* One decoded row. */
    double *columns; /* A block of short rows. */
    float *sums;     /* The warm-up's sums, and then scratch for `find_floor`. */
    uint16_t positions[2][VS_WARM_UP_ROWS]; /* The warm-up's `skipped_at` and `found`. */
} vs_cpu_pass;

static inline void vs_doubt_rows(const vs_cpu_pass *pass)
{
    bool *doubts = pass->batch->scan->doubts_rows;
    if (doubts)
        __atomic_store_n(doubts, true, __ATOMIC_RELAXED);
}

/* Recomputes a member's margin if its cutoff has changed. */
static inline void vs_update_margin(vs_cpu_pass *pass, int member)
{
    const vs_cpu_query *query = pass->queries[member];
    double cutoff = vs_query_cutoff(query);
    if (pass->batch->rows->screen && cutoff != pass->cutoffs[member]) {
        pass->cutoffs[member] = cutoff;
        pass->bounds[member].margin = vs_query_margin(&query->quantised, cutoff);
    }
}

/* The positions of a block that a member's float32 estimates cannot rule out. The pass must be
 * `estimable`, and its rows need no decoding. */
vs_block_set vs_rerank_estimate(const vs_cpu_pass *pass, int member, const vs_row_block *block);

/* Scores every queued survivor exactly, offers it to its query, and empties the queue. */
void vs_rerank_queue(vs_cpu_pass *pass);

static inline bool vs_expects_hits(const vs_cpu_pass *pass)
{
    return pass->misses < 0;
}

/* Reranks a member's survivors in one block at once, and returns how many there are. */
int vs_rerank_dense(vs_cpu_pass *pass, int member, const vs_row_block *block,
                    vs_block_set survivors);

/* Reranks a member's survivors in one block, and scores each set of identical rows only once. */
void vs_rerank_duplicates(vs_cpu_pass *pass, int member, const vs_row_block *block,
                          vs_block_set survivors);

/* Transposes a block of short rows into the pass's `columns`. vs_rerank_short then scores all of
 * them exactly for one member, and offers those that are within its cutoff. */
vs_short_rows vs_rerank_transpose(const vs_cpu_pass *pass, const vs_row_block *block);
void vs_rerank_short(vs_cpu_pass *pass, int member, const vs_row_block *block,
                     const vs_short_rows *columns);

/* The same with no transposition, which a few queries would not repay. The rows need no decoding,
 * and are not float64. */
void vs_rerank_in_place(vs_cpu_pass *pass, int member, const vs_row_block *block);

static inline int64_t vs_block_row(const vs_row_block *block, int position)
{
    return block->rows ? block->rows[position] : block->first + position;
}

/* The positions of a set whose bits are also set in a kernel's masks. */
static inline vs_block_set vs_block_set_masked(vs_block_set set, const vs_masks *masks)
{
    for (size_t i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        const uint16_t *panels = masks->panel + 4 * i;
        set.word[i] &= panels[0] | (uint64_t)panels[1] << 16 | (uint64_t)panels[2] << 32 |
                       (uint64_t)panels[3] << 48;
    }
    return set;
}

/* Removes the lowest position from the set and returns it, or returns -1 if the set is empty. */
static inline int vs_block_set_take(vs_block_set *set)
{
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        uint64_t word = set->word[i];
        if (word) {
            set->word[i] = word & (word - 1);
            return 64 * i + __builtin_ctzll(word);
        }
    }
    return -1;
}

static inline bool vs_block_set_any(const vs_block_set *set)
{
    uint64_t any = 0;
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++)
        any |= set->word[i];
    return any;
}

static inline bool vs_block_set_has(const vs_block_set *set, int position)
{
    return set->word[position >> 6] >> (position & 63) & 1;
}

static inline void vs_block_set_flip(vs_block_set *set, int position)
{
    set->word[position >> 6] ^= (uint64_t)1 << (position & 63);
}

/* __builtin_popcountll would be a function call, since baseline x86-64 has no such instruction. */
static inline int vs_block_set_count(const vs_block_set *set)
{
    int count = 0;
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        uint64_t twos = set->word[i] - (set->word[i] >> 1 & 0x5555555555555555u);
        uint64_t fours = (twos & 0x3333333333333333u) + (twos >> 2 & 0x3333333333333333u);
        count += (int)(((fours + (fours >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56);
    }
    return count;
}

/* Queues a survivor. With `fetch` its stored row is prefetched, and arrives while the queue
 * fills. */
static inline void vs_rerank_enqueue(vs_cpu_pass *pass, int member, int64_t row, bool fetch)
{
    if (pass->queued == VS_QUEUE_LENGTH)
        vs_rerank_queue(pass);
    pass->queue[pass->queued++] = (vs_survivor){member, (int32_t)row};
    if (fetch && pass->row_bytes <= VS_ROW_START_BYTES) /* A queue of these fits the L1 cache. */
        vs_row_fetch(&pass->batch->rows->stored, row, pass->row_bytes);
    else if (fetch)
        vs_row_fetch_all(&pass->batch->rows->stored, row, pass->row_bytes);
}

#endif
