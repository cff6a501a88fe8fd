/* The parts of FAISS's files that describe product-quantised codes: the ProductQuantizer, the
 * ranges of a ScalarQuantizer, and the blocks in which the fast-scan classes pack their rows. */
#ifndef VS_IO_INDEX_FAISS_CODES_H
#define VS_IO_INDEX_FAISS_CODES_H

#include "io/index/faiss.h"

#define VS_FAISS_BLOCK_ROWS 32 /* What FAISS writes by default. It reads any multiple. */

/* Reads `count` values of `width` bytes, and appends them to the `used` values at `*memory`. The
 * caller frees the memory, after a failure too. */
voisin_status vs_faiss_append(vs_source *source, void **memory, size_t used, size_t count,
                              size_t width);

/* Sets the metadata's codec, `parts` and `bits`. Each of these two appends the parameters to the
 * loading's centroids, if the index is trained. */
voisin_status vs_faiss_read_product_quantizer(vs_loading *loading);

/* The last field of a ScalarQuantizer. */
voisin_status vs_faiss_read_ranges(vs_loading *loading);

void vs_faiss_write_product_quantizer(vs_saving *saving);
void vs_faiss_write_ranges(vs_saving *saving);

/* A fast-scan block holds `rows` codes of `bytes` each. The first `packed` bytes of each are
 * interleaved with the other codes'. The rest follow those, a code at a time. */
typedef struct vs_faiss_blocks {
    size_t rows, bytes, packed;
} vs_faiss_blocks;

/* `rabitq` has no bits if the codes are PQ's. */
static inline vs_faiss_blocks vs_faiss_blocks_of(size_t rows, vs_rabitq rabitq, size_t bytes)
{
    return (vs_faiss_blocks){rows, bytes, rabitq.bits ? vs_rabitq_sign_bytes(rabitq) : bytes};
}

/* These copy one row out of a block, and into a block that has been cleared. */
void vs_faiss_unpack_row(vs_faiss_blocks format, const uint8_t *block, size_t row, uint8_t *to);
void vs_faiss_pack_row(vs_faiss_blocks format, uint8_t *block, size_t row, const uint8_t *from);

#endif
