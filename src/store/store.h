/* A store is the rows that one device holds for an index of any kind: their columns, which of them
 * are live, and what has been derived from them to make searches fast. The caller does the locking,
 * and orders its stream after any search that still reads the store.
 *
 * A change is made to a draft. That is a copy of the struct, which shares the store's memory until
 * it replaces some. A draft writes to the columns only past the store's last row, so dropping it
 * restores the rows. It may overwrite what is derived from the rows, which is then stale in the
 * store, and is derived anew. */
#ifndef VS_STORE_STORE_H
#define VS_STORE_STORE_H

#include "store/codec.h"
#include "store/id_map.h"
#include "store/live.h"

/* The columns, each of which has one entry for every row. */
enum {
    VS_COLUMN_CODES,
    VS_COLUMN_IDS,           /* Absent for as long as each row's id is its row number. */
    VS_COLUMN_LABELS,        /* The row's list. Absent in an index with no lists. */
    VS_COLUMN_WHOLE,         /* The row itself, if the codec keeps that beside its code. */
    VS_COLUMN_SPILLS,        /* If the lists are spilled: the row's second list. */
    VS_COLUMN_SPILLED_CODES, /* And with grid codes: the row's code in that list. */
    VS_COLUMNS,
};

typedef enum vs_residence {
    VS_ON_DEVICE, /* In a buffer that the store owns. */
    VS_BORROWED,  /* In the caller's memory, which the device can read. */
} vs_residence;

typedef struct vs_column {
    voisin_array array; /* Its `rows` is the capacity. */
    vs_residence residence;
} vs_column;

/* The parts of a store that are derived from its columns and its live set. */
enum {
    VS_DERIVED_SCREEN = 1,
    VS_DERIVED_SEGMENTS = 2,
    VS_DERIVED_COUNTS = 4, /* `live_set`, `sizes` and `occupied`. */
    VS_DERIVED_ID_MAP = 8,
    VS_DERIVED_ALL = 15,
};

/* How many live rows each list has. */
typedef struct vs_list_sizes {
    int64_t occupied;    /* The lists that have any. */
    int64_t by_size[32]; /* Element b counts the lists of 2^b to 2^(b+1) - 1 rows. */
    int32_t rows[];
} vs_list_sizes;

/* A period in which every row of a store keeps its number and its id. Rows may be added and removed
 * meanwhile. A filter remembers rows by their numbers for as long as their epoch lasts. */
typedef struct vs_epoch {
    _Atomic int64_t references;
    _Atomic bool ended;
} vs_epoch;

/* What a store makes only once it is needed, perhaps while several threads are reading it. */
typedef struct vs_on_demand {
    _Atomic(vs_id_map *) id_map; /* Of the live rows. */
    _Atomic(vs_epoch *) epoch;
} vs_on_demand;

/* The rows of a graph as they were before a draft changed them: see store/graph.h. */
typedef struct vs_graph_undo {
    int32_t *records;
    int64_t count, capacity;
} vs_graph_undo;

typedef struct vs_store {
    const struct vs_kind *kind; /* For src/index. The store does not look inside it. */
    const vs_codec *codec;
    vs_column columns[VS_COLUMNS];
    /* If the whole rows of a GPU's store are in host memory: a stream of the CPU device that has
     * them. Any number of threads may use it at once. */
    voisin_stream *host;
    /* The whole rows are in a temporary file. A forked child may be reading it, so rows in it are
     * never overwritten: compaction, and any write by the child, works on a copy. */
    bool whole_on_disk;
    vs_rows rows; /* What kernels see: the used part of each column, the screen and the segments. */
    bool ids_are_positions; /* Known to be so for the live rows, although there is a column of ids.
                             */

    int64_t dead;            /* Rows that have been removed. With any, there is a live set... */
    vs_live *live;           /* ...on the host... */
    voisin_buffer *live_set; /* ...and on the device. */
    vs_list_sizes *sizes;    /* Of an index with lists, once it has rows. */
    voisin_buffer *occupied; /* The set of the lists that have live rows. NULL: all have. */
    vs_on_demand *on_demand; /* Shared with its drafts. NULL in a store that is never changed. */

    /* The searches to come, which decide whether a screen or trees repay making them. An index
     * expects INT64_MAX queries. */
    int64_t expected_queries, expected_k;
    bool filling; /* More rows come before any search, so nothing is derived from them yet. */
    /* The rows that there were when the screen was last made whole, or would have been if it were
     * not blank. 0 if unknown. */
    int64_t fitted;
    unsigned stale; /* The derived parts that must be made anew before a search. */
    struct vs_compaction *compaction; /* One that has begun. Nothing else may read the columns. */
    vs_graph compacted_graph;         /* What replaces the graph when a compaction ends. */

    /* Of a draft. */
    const struct vs_store *base; /* The store that it shares memory with, or NULL. */
    unsigned overwritten;        /* The base's derived parts that it has changed in place. */
    bool ends_epoch;
    int32_t *removed; /* The rows that it has taken out of the live set. */
    int64_t removed_count;
    vs_graph_undo graph_undo;
} vs_store;

/* A view of a store, whose searches and readings give row numbers as ids. */
static inline vs_store vs_store_without_ids(const vs_store *store)
{
    vs_store view = *store;
    view.rows.ids = view.columns[VS_COLUMN_IDS].array = (voisin_array){0};
    return view;
}

static inline int64_t vs_store_count(const vs_store *store)
{
    return store->rows.stored.rows - store->dead;
}

/* The stream for work on a column, given one of the store's own device. */
static inline voisin_stream *vs_column_stream(const vs_store *store, int column,
                                              voisin_stream *stream)
{
    return column == VS_COLUMN_WHOLE && store->host ? store->host : stream;
}

/* Whether the whole rows take none of the device's memory. */
static inline bool vs_store_whole_is_outside(const vs_store *store)
{
    return store->host || store->whole_on_disk;
}

/* The set of the rows that have not been removed. */
static inline voisin_range vs_store_live(const vs_store *store)
{
    return (voisin_range){store->live_set, 0,
                          store->dead ? vs_set_bytes(store->rows.stored.rows) : 0};
}

/* store.c */

/* A store of no rows. `centroids` is NULL, or those of its lists, and must stay where it is. */
vs_store vs_store_empty(voisin_metric metric, const vs_codec *codec, int64_t dim,
                        const vs_rows *centroids);

/* Gives an empty store the format of its product-quantised codes, if it has such codes. */
void vs_store_set_pq(vs_store *store, vs_pq pq);

/* Gives an empty store with lists the columns for a second list of each row. */
void vs_store_spill(vs_store *store);

/* A draft of no rows with this store's settings, and perhaps another codec. Nothing is freed. */
vs_store vs_store_emptied(const vs_store *store, const vs_codec *codec);

vs_store vs_store_draft(const vs_store *store);

/* Each ends a draft. The first makes it the store, and the second leaves the store's rows as they
 * were before it. */
void vs_store_commit(vs_store *store, vs_store *draft, voisin_stream *stream);
void vs_store_roll_back(vs_store *store, vs_store *draft, voisin_stream *stream);

/* Gives an empty store of a lossless codec the caller's rows, to be searched in place. There is at
 * least one, and all are finite. */
void vs_store_borrow(vs_store *store, voisin_array rows);

/* Frees the memory after the work queued on `stream`, and leaves the store empty. */
void vs_store_clear(vs_store *store, voisin_stream *stream);

/* Of device memory, and of the whole rows if those are on the host or on disk instead, with a GPU's
 * graph. */
size_t vs_store_bytes(const vs_store *store);
size_t vs_store_host_bytes(const vs_store *store);

/* Of a screen for its capacity. 0 if it is to have none. */
size_t vs_store_screen_bytes(const vs_store *store, const voisin_device *device);

/* Lets the graph that `stream` is capturing keep the store's memory: see runtime/capture.h. */
voisin_status vs_store_lend(const vs_store *store, voisin_stream *stream);

/* Moves the store to copies of the memory that graphs keep, so that it can be changed. */
voisin_status vs_store_unshare(vs_store *store, voisin_stream *stream);

/* Sets the number of rows, removed ones included. It is within the capacity. */
void vs_store_resize(vs_store *draft, int64_t count);

/* Lets go of one of the draft's buffers, and frees it unless the base has it too. */
void vs_store_drop(const vs_store *draft, voisin_buffer *buffer, voisin_stream *stream);

/* Drops the segments from number `first` on. */
void vs_store_drop_segments(vs_store *draft, int first, voisin_stream *stream);

/* Drops the screen and the segments, which are then stale. */
void vs_store_drop_derived(vs_store *draft, voisin_stream *stream);

/* Makes `*buffer`, which may be NULL, a writable buffer of `size` bytes, or NULL for a size of 0.
 * It is resized in place if it can be. Without `keep` its content is lost, even by a failure. */
voisin_status vs_store_fit(const vs_store *draft, voisin_stream *stream, voisin_buffer **buffer,
                           size_t size, bool keep);

/* Gives a column a capacity that holds its rows. Call vs_store_resize afterwards. */
voisin_status vs_store_fit_column(vs_store *draft, voisin_stream *stream, int column,
                                  int64_t capacity);

/* Whether it is in a forked child, and has its parent's temporary file. vs_store_reserve copies
 * that. */
bool vs_store_is_inherited(const vs_store *store);

/* The bytes of its columns that are mapped from a saved index. */
size_t vs_store_mapped_bytes(const vs_store *store);

/* For a store itself: copies its mapped columns into the device's own memory, and whole rows on
 * disk into a new file. */
voisin_status vs_store_unmap(vs_store *store, voisin_stream *stream);

/* Raises the capacity, and converts the rows if `codec` is the `for_f64` of the store's own. */
voisin_status vs_store_reserve(vs_store *draft, voisin_stream *stream, const vs_codec *codec,
                               int64_t capacity);

/* Queues the update of the screen for the rows from `first` on, or for all if it is stale. A screen
 * is made if the expected queries repay one. */
voisin_status vs_store_update_screen(vs_store *draft, voisin_stream *stream, int64_t first);

/* The codes of `count` rows from row `first`, with what the codec needs beside them. */
vs_coding vs_store_coding(const vs_store *store, int64_t first, int64_t count);

/* The current epoch, with a reference for the caller. NULL when there is no memory. */
vs_epoch *vs_store_epoch(const vs_store *store);
void vs_epoch_release(vs_epoch *epoch);

/* Frees the id map, and ends the epoch. */
void vs_store_end_epoch(const vs_store *store);

/* The calls below return with their work done. */

/* ids.c */

/* Gives the rows from `first` on these ids from the host or, with NULL, `first_id` and those after
 * it. */
voisin_status vs_store_set_ids(vs_store *draft, voisin_stream *stream, int64_t first,
                               const int64_t *ids, int64_t first_id);

/* Gives the store a column of ids, if it has none. */
voisin_status vs_store_list_ids(vs_store *draft, voisin_stream *stream);

/* Gives the live rows new ids: `ids`, which is indexed by position, or with NULL their positions.
 */
voisin_status vs_store_renumber(vs_store *draft, voisin_stream *stream, const int64_t *ids);

/* A list of row numbers on the host, which starts zeroed. The caller frees `rows`. */
typedef struct vs_row_list {
    int32_t *rows;
    int64_t count, capacity;
} vs_row_list;

voisin_status vs_row_list_add(vs_row_list *list, int64_t row);

/* Sorts the list, and drops repeats. */
void vs_row_list_sort(vs_row_list *list);

/* Adds the live rows that have the id to the list. It builds the id map if it needs one. */
voisin_status vs_store_rows_of(const vs_store *store, voisin_stream *stream, int64_t id,
                               vs_row_list *list);

/* For each id, the position of the oldest or the newest row that has it, or -1. */
voisin_status vs_store_find(const vs_store *store, voisin_stream *stream, vs_operand ids,
                            bool newest, int32_t *positions);

/* Takes the rows that have any of the ids out of the live set, but for those that this draft has
 * appended. A draft has at most one removal. */
voisin_status vs_store_remove(vs_store *draft, voisin_stream *stream, vs_operand ids);

/* counts.c */

/* Adds the rows from `first` on to `sizes` and `occupied`. With 0, counts all the live rows anew.
 */
voisin_status vs_store_count_lists(vs_store *draft, voisin_stream *stream, int64_t first);

/* Brings `live_set`, `sizes` and `occupied` up to date with the draft's `removed` rows. */
voisin_status vs_store_count_removed(vs_store *draft, voisin_stream *stream);

/* Copies the whole live set to the device. */
voisin_status vs_store_upload_live(vs_store *draft, voisin_stream *stream);

/* Makes `*set` the set of the lists whose count is above 0, or NULL if that is all of them. It is a
 * new buffer. */
voisin_status vs_occupied_create(voisin_stream *stream, const int32_t *counts, int64_t lists,
                                 voisin_buffer **set);

/* Copies the words of a host set that hold these rows, which ascend, to the set on the device. */
voisin_status vs_set_upload_rows(voisin_stream *stream, voisin_buffer *set, const uint32_t *words,
                                 const int32_t *rows, int64_t count);

/* How many occupied lists are sure to hold k live rows between them, whichever lists they are. */
int64_t vs_lists_for(const vs_list_sizes *sizes, int64_t k);

/* Sizes of 0 for the store's lists, for free(). NULL when there is no memory. */
vs_list_sizes *vs_list_sizes_create(const vs_store *store);

/* Fills new sizes from a set of the store's rows on the device, and waits. */
voisin_status vs_list_sizes_count(vs_list_sizes *sizes, const vs_store *store,
                                  voisin_stream *stream, voisin_range among);

/* Adds `change` to the size of each row's list. The rows are as vs_store_read_column takes them.
 * Sets `*changed` if a list becomes empty, or stops being so. */
voisin_status vs_list_sizes_change(vs_list_sizes *sizes, const vs_store *store,
                                   voisin_stream *stream, const int32_t *rows, int64_t first,
                                   int64_t count, int32_t change, bool *changed);

/* compact.c. These work on a store itself, and not on a draft. */

/* Moves the live rows together in place, and lowers the capacity to `capacity` or, if they need
 * more, to their number. Their positions and ids stay. Everything derived is then stale. After a
 * failure, `compaction` may be set, and the next call goes on from there. */
voisin_status vs_store_compact(vs_store *store, voisin_stream *stream, int64_t capacity);
void vs_compaction_free(struct vs_compaction *compaction, voisin_stream *stream);

/* read.c */

/* Which rows to read, and where to. */
typedef struct vs_reading {
    const int32_t *positions; /* On the host. NULL: `first` and those after it. */
    int64_t first, count;
    bool as_codes;  /* `rows` gets the codes. Otherwise it gets whole rows, or decoded ones. */
    bool by_number; /* `positions` and `first` are row numbers, which count removed rows too. */
    union {         /* Any may be absent. */
        struct {
            vs_operand rows, ids, lists, whole, spills, spilled_codes;
        };
        vs_operand columns[VS_COLUMNS];
    };
} vs_reading;

voisin_status vs_store_read(const vs_store *store, voisin_stream *stream,
                            const vs_reading *reading);

/* Reads the ids or the labels of `count` rows to the host. `rows` has their numbers, or is NULL for
 * those from `first` on. */
voisin_status vs_store_read_column(const vs_store *store, voisin_stream *stream, int column,
                                   const int32_t *rows, int64_t first, int64_t count, void *to);

#endif
