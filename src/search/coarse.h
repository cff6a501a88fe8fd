/* Choosing between a back end's usual screen and its coarse one. */
#ifndef VS_SEARCH_COARSE_H
#define VS_SEARCH_COARSE_H

#include "store/store.h"

/* vs_store_update_screen for an index. Whenever the screen is made anew, a coarse one is tried on
 * some of the rows, and kept if it leaves few rows to rerank. That waits for the stream. */
voisin_status vs_update_best_screen(vs_store *draft, voisin_stream *stream, int64_t first);

/* Call before memory is reserved for a first screen. If the smaller screen is to be tried, the
 * store then does not need the memory for the larger. */
void vs_foresee_screen(vs_store *draft, const voisin_device *device, int64_t capacity);

#endif
