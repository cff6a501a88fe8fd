/* The push constants of the Vulkan search shaders, written in the common subset of C and GLSL. In
 * each struct the 64-bit addresses are at aligned offsets, so both languages lay it out alike. An
 * address of 0 means that the array is absent.
 *
 * A "word" is 4 bytes, and a "quad" is 16: one uvec4. A "mark" is a bit for a pair of a query and a
 * row, which is set if the screen cannot rule that pair out. docs/internals/kernels-vulkan.md
 * describes the design. */
#ifndef VS_KERNELS_VULKAN_ARGS_H
#define VS_KERNELS_VULKAN_ARGS_H

#ifdef VULKAN /* Defined by the shader compiler. */
#define vs_u32 uint
#define vs_u64 uvec2
#else
#include <stdint.h>
typedef uint32_t vs_u32;
typedef uint64_t vs_u64;
#endif

#define VS_GROUP_THREADS 128
#define VS_TILE_ROWS 128    /* One query's marks for a tile are then one quad. */
#define VS_STEP_COLS 8      /* Queries are padded with zeros to a multiple of this. */
#define VS_TILE_CUTOFF_K 16 /* Up to this k, one tile's scores can give a cutoff. */
#define VS_LEAF_SIZE 16
/* A tree walk runs in turns. A turn visits one leaf, and then takes up to this many steps between
 * boxes. */
#define VS_TURN_BOXES 8
/* Items that one thread writes in a merge pass. */
#define VS_SORT_EACH 8
#define VS_CHUNK_BITS 6 /* Points are summed in chunks of 64, 64^2 and so on. */

/* Each query that is being searched has a record in the scratch, which starts as zeros. The
 * record's first quad is a header with the words below, and its result list comes later. */
/* The cutoff that tiles have set, in a form that rises as the cutoff falls, so that zero means
 * none. */
#define VS_WORD_CUTOFF 0
#define VS_WORD_MARKED 1  /* Set if some row is marked for this query. */
#define VS_WORD_QUERY 2   /* In a tree walk: the query's number. */
#define VS_WORD_UNIT 2    /* In a scan of codes: keys are scores times 2 to this power. */
#define VS_WORD_PENDING 2 /* After the int8 screen: set if that did not serve the query. */
#define VS_WORD_BAD 3     /* In a scan: set if the query is not finite. */
/* In a scan's record, the quads where the query's float32 copy and its float64 copy begin. Only a
 * query of up to three dimensions has both copies. */
#define VS_QUERY_AT 2
#define VS_F64_QUERY_AT 4

/* A "visit" is one query in one list that it probes. In a scan of grid codes, a record has the
 * query's visits from VS_QUERY_AT on. A visit's first quad is its vs_grid_terms. The second begins
 * with the correction that turns twice a sum of products with codes into one with levels. The int8
 * codes of the query's residual begin at this quad. */
#define VS_VISIT_CODES_AT 2

/* An extra element type, besides voisin_type's: a quad that holds a Real (shaders/real.glsl). */
#define VS_TYPE_REAL 16

/* In a round, product-quantised rows have a type from this on: it is this, plus the bits of a part,
 * plus 256 times its width. Their `cols` are their dimensions, and their `centroids` their origins.
 */
#define VS_TYPE_PQ 32
/* The entries that the encoder compares with each value that it loads. */
#define VS_PQ_TOGETHER 16

/* Maps a dispatch's threads to `count` consecutive cells of a table with `cols` columns, in row
 * order. */
struct vs_vulkan_cells {
    vs_u32 first_row, first_col, cols, count;
};

struct vs_vulkan_matrix {
    vs_u64 data, stride;
    vs_u32 type, cols;
};

#ifndef VULKAN
typedef struct vs_vulkan_cells vs_vulkan_cells;
typedef struct vs_vulkan_matrix vs_vulkan_matrix;
#endif

struct vs_vulkan_convert_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix from, to;
    vs_u64 indices, labels, centroids;
    /* Reports the rows that are not finite after conversion. With `bad_stride`, each such row sets
     * its own word. Without, the one word at `bad` is lowered to `number` + the row. */
    vs_u64 bad, bad_stride;
    vs_u64 rounded; /* Lowered likewise, for each float64 row that float32 would change. */
    vs_u32 number;
};

struct vs_vulkan_pq_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix values, codes;
    vs_u64 book, origins, labels, indices;
    vs_u32 bits, width, even;
};

/* One round of a scan, which covers some of the tiles. The round's tile i is tile number
 * (first_tile + i * tile_step) mod tile_total. */
struct vs_vulkan_round {
    vs_vulkan_matrix stored;
    vs_u64 centroids; /* Present if the stored rows are residuals. */
    vs_u64 records, record_bytes;
    /* IVF only: a quad (list, first member, members, 0) for each tile, and then the members' row
     * numbers. */
    vs_u64 segment;
    vs_u32 metric, rows, queries;
    vs_u32 marks_at; /* An offset into a record. All such offsets are in quads. */
    vs_u32 first_tile, tile_step, tile_total;
    vs_u32 bits; /* Of grid codes, or 0. */
};

#ifndef VULKAN
typedef struct vs_vulkan_round vs_vulkan_round;
#endif

struct vs_vulkan_mark_args {
    vs_vulkan_round round;
    vs_u64 allowed;
    /* IVF only: the indices into the block's probes, sorted by list, and then the offset where each
     * list's indices begin. */
    vs_u64 visits;
    vs_u32 probes;
    vs_u32 worst_at;
    /* How many of a tile's rows it takes to prove a cutoff. 0: tiles set no cutoffs. */
    vs_u32 cutoff_rank;
    vs_u32 centred;
    vs_u64 pending; /* After the int8 screen: a word that counts the queries that are left. */
};

#define VS_INT8_SHARED_BYTES 32768

/* An int8 vector is a quad of terms, and then its codes, padded with zeros to a multiple of this
 * many. A row's terms are (step, bias, width, 0), as int8.glsl defines them. A query's are (step,
 * margin, threshold, candidates so far), and in its record they are at quad `query_at`. Its
 * candidates follow its codes, each a pair of an upper bound and a row. The sample's maxima are
 * there before them. */
#define VS_INT8_STEP 32

struct vs_vulkan_quantise_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix from;
    vs_u64 to, to_stride, centre;
    vs_u64 bad; /* Optional: the first query's VS_WORD_BAD, with that stride too. */
    vs_u32 dim, rows, metric;
    vs_u32 are_queries;
};

/* A pass of the int8 screen. The round's `stored` is the int8 rows. */
struct vs_vulkan_screen_args {
    vs_vulkan_round round;
    vs_u64 allowed, visits; /* These and `probes` are as in vs_vulkan_mark_args. */
    vs_u32 probes, tiles, query_at;
    vs_u32 capacity;   /* For a query's maxima, which is a power of two, or for its candidates. */
    vs_u32 run;        /* The sample of a flat index has one row from each run of this many. */
    vs_u32 group_rows; /* The sampled rows that share a maximum: 4 or 64. */
};

struct vs_vulkan_select_args {
    vs_vulkan_round round;
    vs_u64 int8_rows;
    /* Absent after the sample pass. After the full pass: space to list the pending queries, laid
     * out as the `visits` of one list. */
    vs_u64 pending;
    vs_u64 reranked; /* Optional: a uint64. */
    vs_u32 query_at, capacity, need;
};

/* A "set" is this many consecutive queries of the sorted list of pending ones. That list and its
 * two offsets are followed by bitmaps of the rows that each set reaches in a round. A "span" of
 * tiles has a word of those for each thread of a workgroup, and the bitmaps are in order of span
 * and then of set. */
#define VS_SET_QUERIES 64
#define VS_SPAN_TILES 32
#define VS_CROWD_WINDOW 16384 /* The list is sorted in parts of this length. */

struct vs_vulkan_crowd_args {
    vs_vulkan_cells cells;
    vs_u64 pending;                  /* As in vs_vulkan_select_args. */
    vs_u64 pairs;                    /* Of a pending query and its label. */
    vs_u64 candidates, record_bytes; /* The first query's candidates, and their stride. */
    vs_u32 queries, listed;
};

/* In a round of `assign`, each point has a list of pairs. The first has the number of the others,
 * and of their marks. Each other pair is a centroid and a word of marks: bit i stands for the
 * centroid that is i * VS_ASSIGN_SPAN / 32 after it. */
#define VS_ASSIGN_SPAN 512

/* A pass over the centroids from `first` to below `end`. A point is an int8 query, whose word for a
 * threshold holds a lower bound on its nearest centroid's score. */
struct vs_vulkan_assign_args {
    vs_u64 points, rows, marks;
    vs_u64 labels; /* The hints at first. After a round, the nearest centroids so far, or ~0. */
    vs_u32 list_bytes, dim, count, first, end;
};

struct vs_vulkan_thin_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix points, centroids;
    vs_u64 marks;
    vs_u32 list_bytes, dim, metric, rough;
};

struct vs_vulkan_choose_args {
    vs_vulkan_round round;
    vs_u64 marks, labels, distances;
    vs_u32 list_bytes;
    vs_u32 fewest_marks, most_marks; /* Other points are left to another dispatch. */
};

#define VS_WITNESSES_AT 3 /* In a slot of duplicates.comp, in words. */

struct vs_vulkan_duplicates_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix stored;
    vs_u64 int8_rows, ids, labels, spills, allowed;
    vs_u64 found; /* A word that is set if any slot has an original. */
    vs_u64 slots, set;
    vs_u32 int8_bytes, rows, need, slot_count;
};

struct vs_vulkan_filter_args {
    vs_vulkan_round round;
    vs_u64 filters; /* Optional: a vs_query_filter for each of the round's queries. */
    vs_u64 labels;  /* Present if the rows are spilled ones: their first lists. */
    vs_u64 visits;  /* This and `probes` are as in vs_vulkan_mark_args. */
    vs_u32 probes;
    vs_u32 query_at, capacity; /* For candidates, as in vs_vulkan_screen_args. Otherwise 0. */
};

struct vs_vulkan_count_args {
    vs_vulkan_round round;
    vs_u64 offsets; /* IVF only: the offsets at the end of the marking shader's `visits`. */
    vs_u64 screened, reranked; /* A uint64 each. */
};

struct vs_vulkan_collect_args {
    vs_vulkan_round round;
    vs_u64 ids;
    vs_u32 self; /* Query i excludes row self + i, modulo 2^32. */
    vs_u32 tiles, list_at, keep;
    vs_u64 visits; /* For grid codes. It and `probes` are as in vs_vulkan_mark_args. */
    vs_u32 probes;
    vs_u32 candidates_at; /* Unless 0, mark i stands for the record's candidate i, at this quad. */
};

/* What is done to each vector before it is rotated, if anything. */
#define VS_SCALE_TO_UNIT_LENGTH 1
#define VS_SCALE_BY_UNIT 2 /* It is divided by its unit, as kernels/grid.h defines that. */

struct vs_vulkan_rotate_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix from;
    vs_u64 to, to_stride;
    vs_u64 units; /* Output, with that stride too: the exponent of each vector's unit. */
    vs_u32 dim, rounds, scaling, inverse;
};

/* A vs_grid_coding. */
struct vs_vulkan_coding_args {
    vs_vulkan_cells cells;
    vs_u64 values, codes, code_stride, labels, origins, indices, bad;
    vs_u32 dim, bits, metric, plain;
    float rotation_slack, sum_slack;
};

struct vs_vulkan_visit_args {
    vs_vulkan_cells cells;
    vs_u64 records, record_bytes, probes, origins;
    vs_u32 probe_count, visit_quads, rotated_at;
    vs_u32 dim, bits, metric, plain;
    float caution, rotation_slack, sum_slack;
};

/* One round of a vs_rerank, which begins at candidate `first` of each query's `width`. */
struct vs_vulkan_admit_args {
    vs_vulkan_cells cells;
    vs_u64 records, record_bytes, candidates, bounds;
    vs_u64 limit;    /* The bits of vs_output_limit. */
    vs_u64 reranked; /* Optional: a uint64 that counts the admitted candidates. */
    vs_u64 settled;  /* If present, the shader writes only this: 1 if the candidate is ruled out. */
    vs_u32 width, first, list_at, keep, metric;
};

struct vs_vulkan_finish_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix ids, distances;
    vs_u64 records, record_bytes;
    vs_u64 limit, first_id; /* These four are a vs_epilogue. */
    vs_u32 cuts, lengths;
    vs_u32 list_at, keep, metric;
    vs_u32 shuffled;  /* The records are not in query order: see VS_WORD_QUERY. */
    vs_u32 marks_bad; /* A query that is not finite gets NaN for its distances. */
};

/* One pass of a merge sort: merges pairs of sorted runs of `run` items, in each of several arrays
 * of `count` items. */
struct vs_vulkan_merge_args {
    vs_vulkan_cells cells;
    vs_u64 from, to, stride;
    vs_u32 count, run;
};

struct vs_vulkan_tree_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix from;
    vs_u64 points, boxes, ids;
    vs_u32 count, leaves;
    vs_u32 first; /* The first point's row, or a level's first node. */
};

struct vs_vulkan_occupy_args {
    vs_vulkan_cells cells;
    vs_u64 points, allowed, occupied;
    vs_u32 count, leaves, point_bytes;
};

/* Each round of walks leaves a quad for the next round: the three workgroup counts of an indirect
 * dispatch, and in this word the number of workgroups that have an unfinished walk. The quad is all
 * zeros once every walk has finished. */
#define VS_WORD_BUSY_GROUPS 3

struct vs_vulkan_walk_args {
    vs_u64 queries, records, record_bytes, points, boxes, ids, allowed;
    vs_u64 occupied; /* With `allowed`: the set of nodes that have an allowed point. */
    /* The previous round's quad, the next round's, and a flag word for each workgroup. */
    vs_u64 progress;
    vs_u32 query_count, count, leaves, keep, self;
    vs_u32 f64_tree;
    /* If the queries are the tree's own points, the first query's position in the tree. Otherwise
     * ~0. */
    vs_u32 first_position;
    vs_u32 starting;
    vs_u32 turns_each, turns_in_all;
};

struct vs_vulkan_group_args {
    vs_vulkan_cells cells;
    vs_u64 labels, pairs, order, offsets, tiles;
    vs_u32 count, groups;
    vs_u32 first; /* Added to each position. */
    /* The segment has a tile for each row, because that is fewer than a spare tile for each
     * group. */
    vs_u32 sparse;
};

struct vs_vulkan_tally_args {
    vs_vulkan_cells cells;
    vs_u64 labels, among, sizes;
};

struct vs_vulkan_match_args {
    vs_vulkan_cells cells;
    vs_u64 wanted, sorted, ids, among, found, oldest;
    vs_u32 count, rows;
};

struct vs_vulkan_average_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix from, to;
    vs_u64 order, offsets, partials;
    vs_u64 inverse_lengths; /* A Real for each row of `from`. */
    /* Optional: a float64 for each point. The sums then have an extra column, for the total
     * weight. */
    vs_u64 weights;
    vs_u32 count;
    vs_u32 level; /* The level of chunks to sum, or 0 to sum the groups. */
};

struct vs_vulkan_draw_args {
    vs_vulkan_cells cells;
    vs_u64 labels, distances, nearest, log_gaps, weights, indices;
    vs_u64 scores, best; /* A word for each point, and one for each point to draw. */
    vs_u32 metric, first, seed, draw_count;
};

/* A vs_clouds. */
struct vs_vulkan_cloud_view {
    vs_u64 offsets;
    vs_u32 count, largest;
};

#ifndef VULKAN
typedef struct vs_vulkan_cloud_view vs_vulkan_cloud_view;
#endif

/* In a search of clouds, this quad of a record has the first row of the query's cloud, that cloud's
 * size, and what to subtract from a row to get its id. */
#define VS_CLOUD_AT 1

struct vs_vulkan_locate_args {
    vs_vulkan_cells cells;
    vs_vulkan_cloud_view base, queries;
    vs_u64 records, record_bytes;
    vs_u32 first_query;
};

/* One round of a search of clouds, which covers positions `first` to below `end` of each cloud. */
struct vs_vulkan_cloud_args {
    vs_vulkan_round round;
    vs_u64 ids; /* Absent. It and `self` are as in vs_vulkan_collect_args. */
    vs_u32 self, first, end, list_at, keep;
    vs_u32 screens;   /* The metric is l2, and the rows and the queries are float32. */
    vs_u32 unchecked; /* Rows may not be finite. */
};

struct vs_vulkan_sample_args {
    vs_vulkan_cells cells;
    vs_vulkan_matrix points, ids;
    vs_vulkan_cloud_view clouds;
    vs_u64 starts, start, first_id;
    vs_u64 gaps; /* A pair for each point, and then one for each tile: the tile's highest. */
    vs_u32 rows, step, first_group;
};

#endif
