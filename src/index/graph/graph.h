/* The graph kind's calls for the rest of the index layer. docs/internals/graph.md describes the
 * whole.
 */
#ifndef VS_INDEX_GRAPH_GRAPH_H
#define VS_INDEX_GRAPH_GRAPH_H

#include "index/kind.h"
#include "store/graph.h"

/* These are entries of the kind's table, which index/kind.h describes. */
voisin_status vs_graph_extend(vs_store *draft, voisin_stream *stream, size_t scratch_limit,
                              const vs_progress *progress);
voisin_status vs_graph_measure(const vs_store *store, const vs_metadata *metadata,
                               voisin_stream *stream, size_t scratch_limit,
                               const vs_progress *progress, vs_recall *recall);

/* Plans a walk or, with an `ef` of 0, a scan of every row. */
void vs_graph_plan(vs_request *request, const vs_store *store, const voisin_device *device,
                   int64_t ef);

/* repair.c */

/* Makes the graph that the store's live rows are to have once they are numbered by position. The
 * caller drops it, even after a failure. */
voisin_status vs_graph_without_removed(const vs_store *store, voisin_stream *stream, vs_graph *out);

/* adopt.c */

/* Refuses, with VOISIN_ERROR_INVALID, records that are not a graph of the metadata's rows. */
voisin_status vs_graph_check(const vs_graph_records *records, int64_t count, int64_t degree);

/* Gives a draft that has all its rows, and no graph, a copy of checked records. */
voisin_status vs_graph_adopt(vs_store *draft, voisin_stream *stream,
                             const vs_graph_records *records);

/* The same for the sections of a mapped file, as vs_index_from_sections describes. */
voisin_status vs_graph_map(vs_store *draft, voisin_stream *stream,
                           voisin_buffer *sections[VS_SECTIONS]);

#endif
