/* Applies a filter to a block of rows: the scan's `allowed` set, one query's own
 * vs_query_filter, or the rule that a spilled row counts only once. Each function takes a set of
 * the block's positions, and returns those of them whose rows pass. */
#ifndef VS_KERNELS_CPU_FILTER_H
#define VS_KERNELS_CPU_FILTER_H

#include "kernels/cpu/pass_state.h"

VS_INLINE vs_block_set vs_keep_in_set(const uint32_t *set, const vs_row_block *block,
                                      vs_block_set among)
{
    if (!block->rows) {
        vs_masks masks = {0};
        for (int position = 0; position < block->count; position += VS_PANEL_ROWS) {
            int64_t row = block->first + position;
            masks.panel[position / VS_PANEL_ROWS] = (uint16_t)(set[row / 32] >> row % 32);
        }
        return vs_block_set_masked(among, &masks);
    }
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        uint64_t kept = 0;
        for (uint64_t word = among.word[i]; word; word &= word - 1) {
            int bit = __builtin_ctzll(word);
            kept |= (uint64_t)vs_set_has(set, block->rows[64 * i + bit]) << bit;
        }
        among.word[i] = kept;
    }
    return among;
}

/* For VS_FILTER_ONLY and VS_FILTER_EXCEPT. A block's rows usually ascend, so most of them fall in
 * the same gap between two listed rows as the row before did, and need no binary search. */
static inline vs_block_set vs_keep_by_list(const vs_query_filter *filter, const vs_row_block *block,
                                           vs_block_set among)
{
    const int32_t *list = (const int32_t *)(uintptr_t)filter->address;
    int64_t below = 0, above = 0; /* No listed row is strictly between these. */
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        uint64_t listed = 0;
        for (uint64_t word = among.word[i]; word; word &= word - 1) {
            int bit = __builtin_ctzll(word);
            int64_t row = vs_block_row(block, 64 * i + bit);
            if (below < row && row < above)
                continue;
            int32_t through = vs_count_through(list, filter->count, (int32_t)row);
            below = through > 0 ? list[through - 1] : -1;
            above = through < filter->count ? list[through] : INT64_MAX;
            listed |= (uint64_t)(below == row) << bit;
        }
        among.word[i] = filter->form == VS_FILTER_ONLY ? listed : among.word[i] & ~listed;
    }
    return among;
}

VS_INLINE vs_block_set vs_keep_passing(const vs_query_filter *filter, const vs_row_block *block,
                                       vs_block_set among)
{
    if (filter->form == VS_FILTER_NONE)
        return among;
    return filter->form == VS_FILTER_SET
               ? vs_keep_in_set((const uint32_t *)(uintptr_t)filter->address, block, among)
               : vs_keep_by_list(filter, block, among);
}

/* Starts to load what vs_keep_unprobed reads. That pays if several queries share the block. */
static inline void vs_fetch_labels(const vs_rows *rows, const int32_t *numbers, int count)
{
    for (int i = 0; i < count; i++)
        __builtin_prefetch((const int32_t *)rows->labels.data + numbers[i]);
}

/* For a block of rows in their second list: drops those that the query finds in their first. */
static inline vs_block_set vs_keep_unprobed(const vs_rows *rows, const vs_cpu_query *query,
                                            const vs_row_block *block, vs_block_set among)
{
    const int32_t *labels = rows->labels.data;
    for (int i = 0; i < VS_BLOCK_ROWS / 64; i++) {
        for (uint64_t word = among.word[i]; word; word &= word - 1) {
            int bit = __builtin_ctzll(word);
            bool probed = vs_set_has(query->probed, labels[block->rows[64 * i + bit]]);
            among.word[i] &= ~((uint64_t)probed << bit);
        }
    }
    return among;
}

/* The positions that may be results for a member of a pass. */
VS_INLINE vs_block_set vs_keep_wanted(const vs_cpu_pass *pass, int member,
                                      const vs_row_block *block, vs_block_set among)
{
    const vs_cpu_query *query = pass->queries[member];
    among = vs_keep_passing(&query->filter, block, among);
    return pass->spilled ? vs_keep_unprobed(pass->batch->rows, query, block, among) : among;
}

#endif
