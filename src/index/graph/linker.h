/* What the steps that make edges share. A linker has the store's rows on the host, the threads of
 * the graph's CPU device, and temporary memory. */
#ifndef VS_INDEX_GRAPH_LINKER_H
#define VS_INDEX_GRAPH_LINKER_H

#include "index/graph/graph.h"
#include "kernels/cpu/graph.h"

#define VS_LINKER_ARRAYS 8

#define VS_TILE_SAMPLES 32 /* The rows that tiles are trained on, for each tile. */
#define VS_TILE_ROUNDS 4

typedef struct vs_linker {
    const vs_store *store;
    vs_graph *graph; /* The one that is being changed. */
    vs_store *draft; /* The store again, if that graph is its own. Otherwise NULL. */
    voisin_stream *stream, *host;
    size_t scratch_limit;

    /* The store's rows themselves or, if those are on a GPU or are codes, a decoded copy that is
     * filled as rows are needed. `loaded` is then the set of those that it has. */
    vs_rows rows;
    uint32_t *loaded;
    void *sparse;           /* The memory of that copy, unless it is one of the `arrays`. */
    const int32_t *numbers; /* Optional: for each row of the graph, its number in `rows`. */
    bool marked_old_rows;   /* A row that was in the graph before has become an entry. */
    /* While rows are linked: the new ones on the store's device, and their codec. Where the store
     * has codes, these are a decoded copy, which `decoded` may own. */
    vs_rows fresh;
    const vs_codec *fresh_codec;
    voisin_buffer *decoded;
    /* While a GPU chooses the edges: the arrays of a vs_prune. And afterwards, its `lengths`. */
    voisin_array device_heads, device_edges;
    uint16_t *lengths;
    char *pruners;
    voisin_buffer *arrays[VS_LINKER_ARRAYS];
} vs_linker;

/* linker.c */

/* The caller has set the fields up to `stream`, and `scratch_limit`. Close the linker even if this
 * fails. */
voisin_status vs_linker_open(vs_linker *linker);
void vs_linker_close(vs_linker *linker);

/* Uninitialised host memory within the CPU device's budget, until it is given back or the linker is
 * closed. NULL if there is none. */
void *vs_linker_take(vs_linker *linker, int64_t count, size_t size);
void vs_linker_give_back(vs_linker *linker, const void *array);

/* Each makes sure that `rows` has some rows: those from `first` on, or those that are listed.
 * Negative numbers are ignored. */
voisin_status vs_linker_load_from(vs_linker *linker, int64_t first);
voisin_status vs_linker_load(vs_linker *linker, const int32_t *rows, int64_t count);

/* Sets `fresh`, and loads those rows unless the device links them. */
voisin_status vs_linker_take_fresh(vs_linker *linker);

/* As vs_graph_will_change, for one thread, and for any linker. */
voisin_status vs_linker_will_change(const vs_linker *linker, int32_t row);

bool vs_linker_same_rows(const vs_linker *linker, int32_t a, int32_t b);

/* Calls `visit` for each item from 0 to below `count`, on several threads, each with its own
 * pruner. */
typedef void vs_linker_visit(void *context, int64_t item, vs_pruner *pruner);
voisin_status vs_linker_each(vs_linker *linker, int64_t count, vs_linker_visit *visit,
                             void *context, const vs_progress *progress);

/* heads.c */

/* Gives the new rows no edges, and chains each that repeats an earlier one. Lists the others. */
voisin_status vs_find_heads(vs_linker *linker, int32_t *heads, int64_t *count);

/* on_device.c */

/* Whether this is a build whose edges the store's device can choose. The other calls need that. */
bool vs_device_links(const vs_linker *linker);
voisin_status vs_device_hash(const vs_linker *linker, uint32_t *hashes);

/* Makes `device_edges`, or leaves it absent if memory is short. */
voisin_status vs_device_edges_create(vs_linker *linker, const int32_t *heads, int64_t count);
void vs_device_edges_free(vs_linker *linker);

/* Queues the first pass of a vs_prune. */
voisin_status vs_device_choose(const vs_linker *linker, int64_t first, voisin_array found);

/* Moves the edges to the graph. `*done` says whether reverse edges have been added to them. */
voisin_status vs_device_reverse(vs_linker *linker, const vs_progress *progress, bool *done);

/* candidates.c. Both calls add to the edges of new rows, which are heads. They have been loaded,
 * unless the device links them. */

/* Links each to rows that are in the graph already. A row that turns out to be identical to one of
 * those becomes its copy, and leaves the list. */
voisin_status vs_link_to_old_rows(vs_linker *linker, int32_t *heads, int64_t *count,
                                  const vs_progress *progress);

/* Links them to one another, and reorders the list so that rows near each other are together. */
voisin_status vs_link_new_rows(vs_linker *linker, int32_t *heads, int64_t count,
                               const vs_progress *progress);

/* bit_tiles.c */

typedef struct vs_bit_tiles {
    vs_linker *linker;
    int64_t count; /* The caller sets the fields up to here. */
    const struct vs_bit_kernels *kernels;
    size_t bytes;
    int32_t *offsets; /* Where each tile starts in `heads` and `rows`. It has all their memory. */
    const int32_t *heads;
    uint8_t *centres, *rows;
} vs_bit_tiles;

/* Sorts the heads by tile. The caller gives `offsets` back to the linker. */
voisin_status vs_bit_tiles_make(vs_bit_tiles *tiles, int32_t *heads, int64_t count,
                                const vs_progress *progress);

/* Writes up to k heads that are near the one at that place, and then -1. */
void vs_bit_tiles_search(const vs_bit_tiles *tiles, int64_t place, int64_t k, int32_t *found);

/* reach.c */

/* Makes every head from `first` to below `end` reachable, and gives it its parent. Earlier rows
 * must have theirs. The graph then has `end` rows, and its entries are listed. */
voisin_status vs_reach_all(vs_linker *linker, int64_t first, int64_t end);

/* entries.c */

/* Marks entries among the heads from `first` to below `end`, which have their edges: one for each
 * island and as many others as suit a graph of `end` rows. */
voisin_status vs_choose_entries(vs_linker *linker, int64_t first, int64_t end);

/* Adds the rows from `first` to below `end` to the graph's entries and its counts, by their marks.
 */
voisin_status vs_graph_take_in(const vs_store *draft, voisin_stream *host, vs_graph *graph,
                               int64_t first, int64_t end);

#endif
