/* Searchers: one thread's own stream, events and scratch for searching an index.
 *
 * voisin_index_search is safe from any thread without one. A searcher adds a stream to queue work
 * on, and scratch that no other search takes. One thread at a time may search with it.
 *
 * A searcher keeps its index alive, and owes nothing to the searcher it was cloned from. It sees
 * every change to the index, and each change is ordered after the searches it has queued. */
#ifndef VOISIN_SEARCHER_H
#define VOISIN_SEARCHER_H

#include <voisin/index.h>

typedef struct voisin_searcher voisin_searcher;

typedef struct voisin_searcher_params {
    size_t scratch_bytes; /* As in voisin_index_params. 0: the index's. */
    uint64_t reserved[8];
} voisin_searcher_params;

/* `params` may be NULL. */
VOISIN_API voisin_status voisin_searcher_create(voisin_index *index,
                                                const voisin_searcher_params *params,
                                                voisin_searcher **out);

/* A new searcher of the same index with the same parameters. Another thread may be searching with
 * `searcher` meanwhile. */
VOISIN_API voisin_status voisin_searcher_clone(const voisin_searcher *searcher,
                                               voisin_searcher **out);

/* Does not wait: searches that are already queued still finish. */
VOISIN_API void voisin_searcher_release(voisin_searcher *searcher);

/* The searcher owns it: do not release it, or use it once the searcher is released. */
VOISIN_API voisin_stream *voisin_searcher_stream(const voisin_searcher *searcher);

/* As voisin_index_search. With no `stream` it runs on the searcher's and returns with its work
 * done; name that stream, or any other, to only enqueue. A searcher's searches run in the order of
 * the calls, whichever streams they are on. */
VOISIN_API voisin_status voisin_searcher_search(voisin_searcher *searcher,
                                                const voisin_search_params *params);

#endif
