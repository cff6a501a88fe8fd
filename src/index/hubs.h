/* With ip, one long row can be the best result of a large share of all queries. Such a row is a
 * hub. If an add brings one that searches do not find, or cuts a graph's way to one, recall falls
 * at once, long before enough rows have changed for the index to measure it again.
 *
 * So between its measurements, an index whose rows differ in length watches a sample of queries. It
 * knows each one's best score, and the step of effort that finds it, and lowers its recall to
 * match. Scoring each add's rows keeps the best scores true, so the cost does not grow with the
 * index. */
#ifndef VS_INDEX_HUBS_H
#define VS_INDEX_HUBS_H

#include "index/index.h"

/* Within the change, before the rows are added. Sets `*watched` if vs_hubs_check has to follow. */
voisin_status vs_hubs_score(voisin_index *index, const vs_addition *addition, bool *watched);

/* After so many rows are committed. If this fails, or there was no memory to score them, the index
 * counts as unmeasured. */
void vs_hubs_check(voisin_index *index, int64_t rows);

/* Frees the sample. The next add that needs one takes it anew. */
void vs_hubs_forget(voisin_index *index);

#endif
