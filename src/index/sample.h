/* Seeded choices of rows. */
#ifndef VS_INDEX_SAMPLE_H
#define VS_INDEX_SAMPLE_H

#include "index/transfer.h"

/* Queues a copy of `to.rows` different rows of `from`, in their order and type: one from each of as
 * many equal runs. `from` is on the stream's device or on the host, where only these are read. */
voisin_status vs_sample_rows(voisin_stream *stream, vs_operand from, uint64_t seed,
                             voisin_array to);

#endif
