/* New rows may be on a topic that training did not see. Their neighbours are then spread over many
 * lists, and recall falls long before enough rows have changed for the index to measure it again.
 * So between measurements, an index tries a few of its newest rows as queries. Those tell
 * nothing about the queries of a tuned index, which measures more often instead. */
#ifndef VS_INDEX_DRIFT_H
#define VS_INDEX_DRIFT_H

#include "index/index.h"

/* Call it within a change that has been committed. `earlier` is what `recall.changes` was before
 * that. If this is cancelled, or a measurement fails, the index counts as unmeasured. */
void vs_drift_check(voisin_index *index, int64_t earlier, vs_progress progress);

#endif
