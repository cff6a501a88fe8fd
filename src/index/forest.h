/* Which trees cover a flat index's rows. A tree is never changed: new rows get a new one, which
 * swallows the smaller trees before it. So adding a frame of points costs about that frame's time,
 * and a search has only a few trees to visit. */
#ifndef VS_INDEX_FOREST_H
#define VS_INDEX_FOREST_H

#include "kernels/kernels.h"

/* Queues the building of a tree that reaches the last row, of which at least one has no tree. */
voisin_status vs_forest_build(const vs_rows *rows, voisin_stream *stream, vs_segment *out);

/* Puts such a tree in place of those that it swallows. */
void vs_forest_adopt(vs_rows *rows, voisin_stream *stream, vs_segment tree);

/* Frees the trees from row `first` on, after the work queued on `stream`. */
void vs_forest_cut(vs_rows *rows, voisin_stream *stream, int64_t first);

/* Hands all the trees over to rows that have none. */
void vs_forest_move(vs_rows *to, vs_rows *from);

#endif
