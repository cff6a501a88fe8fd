/* An index's rows as FAISS's codes: `encoded` in voisin_add_params, and `out_codes` in
 * voisin_export_params. Codes with a codebook are stored that way. Plain grid codes are converted,
 * on the host. */
#ifndef VS_INDEX_ENCODED_H
#define VS_INDEX_ENCODED_H

#include <voisin/contents.h>

#include "index/index.h"

/* Checks the caller's codes and lists, and sets them in the addition. */
voisin_status vs_encoded_check(const voisin_index *index, const voisin_add_params *params,
                               vs_addition *addition);

/* During a change: turns the addition's codes into stored ones, if those differ. The caller frees
 * `*made`, after a failure too. */
voisin_status vs_encoded_import(const voisin_index *index, vs_addition *addition, void **made);

/* Writes `out_codes` and `out_codebook`, for `count` rows that exist. */
voisin_status vs_encoded_export(const voisin_index *index, voisin_stream *stream,
                                const voisin_export_params *params, int64_t first, int64_t count);

#endif
