/* A selection is the live rows of one store that one filter passes. The filter keeps it for as long
 * as the store's epoch lasts, and brings it up to date when the store has changed.
 *
 * A search that uses a selection waits for its work, and holds the index's lock until then. So a
 * selection that is out of date has no users, and can be changed in place. */
#ifndef VS_SEARCH_SELECTION_H
#define VS_SEARCH_SELECTION_H

#include <voisin/filter.h>

#include "base/fork_mutex.h"
#include "store/store.h"

typedef struct vs_selection {
    struct vs_selection *next;
    vs_epoch *epoch;
    int64_t rows, dead; /* The store's, when this was last brought up to date. */

    vs_filter_form form;
    int64_t count;      /* Of the rows that pass. */
    vs_row_list list;   /* Of ONLY and EXCEPT. */
    uint32_t *words;    /* Of SET: the set on the host... */
    voisin_buffer *set; /* ...and on the device. */

    /* As in a store, but of the rows that pass. vs_subset_count_lists makes them. */
    vs_list_sizes *sizes;
    voisin_buffer *occupied;
    bool clears; /* As vs_clears_any gives it. It is made with `sizes`. */
} vs_selection;

/* A filter's selections. */
typedef struct vs_selections {
    vs_fork_mutex mutex;
    vs_selection *first;
} vs_selections;

void vs_selections_init(vs_selections *selections);
void vs_selections_destroy(vs_selections *selections);

/* The rows that a search may return: those of `base`, less those of `except`. */
typedef struct vs_subset {
    vs_selection *base;   /* Its form is SET or ONLY. NULL: all the live rows. */
    vs_selections *owner; /* Of `base`. */
    vs_row_list except; /* Borrowed, and ascending. The rows are live, but may not be in `base`. */
    int64_t count;
} vs_subset;

/* The subset for a filter, or for NULL all the live rows. It is valid until the store changes. */
voisin_status vs_subset_of(voisin_filter *filter, const vs_store *store, voisin_stream *stream,
                           vs_subset *out);

/* The subset for an array of ids, which a kernel matches against every row. `owner` must have no
 * selection, and keeps this one, even after a failure. `scratch` is as in vs_request_run. */
voisin_status vs_subset_of_array(vs_selections *owner, vs_operand ids, const vs_store *store,
                                 voisin_stream *stream, voisin_buffer **scratch, vs_subset *out);

/* Gives the subset's base, if it has one, its `sizes` and `occupied`. */
voisin_status vs_subset_count_lists(const vs_subset *subset, const vs_store *store,
                                    voisin_stream *stream);

/* Writes the subset's `count` rows in ascending order. */
void vs_subset_write_rows(const vs_subset *subset, const vs_store *store, int32_t *rows);

/* Writes the subset as a set of the store's rows. */
void vs_subset_write_set(const vs_subset *subset, const vs_store *store, uint32_t *words);

#endif
