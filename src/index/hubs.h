/* With ip, a few long rows can be the best results of a large share of all queries. Such a row is a
 * hub. A small change that adds hubs, removes them, or cuts a graph's way to one, can lower recall
 * at once, long before enough rows have changed for the index to measure it again.
 *
 * So an index whose rows differ in length watches a sample of queries, and measures itself as soon
 * as their recall falls. Such a measurement can only raise the effort, so it is seldom repeated.
 *
 * Each call is made within the change. If the watch fails once the change is committed, or has no
 * memory, the index counts as unmeasured. */
#ifndef VS_INDEX_HUBS_H
#define VS_INDEX_HUBS_H

#include "index/index.h"

/* Before the change. Each sets `*watched` if the matching call below has to follow it. */
voisin_status vs_hubs_before_add(voisin_index *index, const vs_addition *addition, bool *watched);
voisin_status vs_hubs_before_removal(voisin_index *index, vs_operand ids, bool *watched);

/* After it is committed, and the metadata is up to date. */
void vs_hubs_after_add(voisin_index *index, const vs_addition *addition);
void vs_hubs_after_removal(voisin_index *index, vs_operand ids, bool renumbered);

/* Frees the sample. The next change that needs one takes it anew. */
void vs_hubs_forget(voisin_index *index);

#endif
