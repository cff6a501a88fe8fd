/* For the tests and the fuzz target that damage index files: repairing a damaged file's checksums,
 * so that it gets past them, and using an index in every way that reads its memory. */
#ifndef TESTS_IO_DAMAGE_H
#define TESTS_IO_DAMAGE_H

#include <voisin/voisin.h>

#include "base/checked.h"
#include "io/fuzz.h"
#include "io/index/checksum.h"
#include "io/index/native.h"

static inline uint64_t word_at(const char *bytes, size_t offset)
{
    return vs_load_unsigned(bytes + offset, 8, false);
}

/* Repairs a file of version 2, as far as its header and its table fit its size. */
static inline void repair_checksums(char *bytes, size_t size)
{
    if (size < VS_HEADER_BYTES + VS_SUM_BYTES)
        return;
    uint64_t seed = vs_checksum(bytes, VS_HEADER_BYTES, 0), count = word_at(bytes, 96);
    vs_store_unsigned(bytes + VS_HEADER_BYTES, seed, VS_SUM_BYTES);
    if (count > VS_MOST_SECTIONS || vs_table_end((int)count) > size)
        return;
    char *table = bytes + VS_HEADER_BYTES + VS_SUM_BYTES;
    seed = vs_checksum(table, count * VS_ENTRY_BYTES, seed);
    vs_store_unsigned(table + count * VS_ENTRY_BYTES, seed, VS_SUM_BYTES);

    size_t end = vs_table_end((int)count);
    for (; count > 0; count--, table += VS_ENTRY_BYTES) {
        vs_section_entry entry = {
            .offset = word_at(table, 32), .size = word_at(table, 40), .block = word_at(table, 48)};
        if (entry.offset < end || entry.offset > size || entry.size > size || entry.block == 0 ||
            vs_section_end(&entry) > size)
            return;
        char *sums = bytes + entry.offset + entry.size;
        for (size_t i = 0, at = 0; at < entry.size; i++, at += entry.block)
            vs_store_unsigned(sums + i * VS_SUM_BYTES,
                              vs_checksum(bytes + entry.offset + at,
                                          VS_MIN(entry.block, entry.size - at), seed + i),
                              VS_SUM_BYTES);
        seed = vs_checksum(sums, vs_section_blocks(&entry) * VS_SUM_BYTES, seed);
        end = vs_section_end(&entry);
    }
}

#define USE_QUERIES 9
#define USE_K 300

/* Damage may make a call's arguments invalid, as when an id is no longer there. */
static inline void require_harmless(voisin_status status)
{
    require(status == VOISIN_OK || status == VOISIN_ERROR_INVALID);
}

static inline bool has_codes(const voisin_index_info *info)
{
    return strstr(info->layout, "RaBitQ") || strstr(info->layout, "SQ8") ||
           strstr(info->layout, "Refine");
}

static inline bool discard_bytes(void *user, const void *bytes, size_t size)
{
    *(uint64_t *)user = vs_checksum(bytes, size, *(uint64_t *)user);
    return true;
}

/* `rows`, or for a hamming index their bytes as packed bits. */
static inline voisin_array as_rows_of(const voisin_index_info *info, voisin_array rows)
{
    return info->metric == VOISIN_METRIC_HAMMING
               ? voisin_array_of(VOISIN_TYPE_U8, rows.data, rows.rows, info->dim / 8)
               : rows;
}

/* Leaves the last search's results in `ids`. */
static inline void search_every_way(voisin_index *index, voisin_array queries, int64_t *ids)
{
    static float distances[USE_QUERIES * USE_K];
    static int64_t allowed[64];
    for (size_t i = 0; i < VS_COUNT(allowed); i++)
        allowed[i] = (int64_t)(i % 2 << 40 | i / 2);
    voisin_filter *filters[USE_QUERIES] = {0};
    require(voisin_filter_from_range(3, ((int64_t)1 << 40) + 5, &filters[1]) == VOISIN_OK);
    static const int64_t ks[] = {USE_K, 20, 1, 3};
    for (size_t i = 0; i < 2 * VS_COUNT(ks); i++) {
        voisin_search_params params = {
            .queries = queries,
            .k = ks[i / 2],
            .out_ids = voisin_array_i64(ids, queries.rows, ks[i / 2]),
            .out_distances = voisin_array_f32(distances, queries.rows, ks[i / 2]),
        };
        if (i % 2 == 0)
            params.allow = voisin_array_i64(allowed, VS_COUNT(allowed), 1);
        params.recall = i % 3 == 2; /* Exact, or the default. */
        params.filters = i == 3 ? filters : NULL;
        require(voisin_index_search(index, &params) == VOISIN_OK);
    }
    voisin_filter_release(filters[1]);
    voisin_matches *matches;
    voisin_radius_params radius = {.queries = queries, .radius = 4};
    require(voisin_index_search_radius(index, &radius, &matches) == VOISIN_OK);
    voisin_matches_release(matches);
}

/* Searches, fetches, saves, copies, removes, adds and compacts. The results may be anything, so
 * this checks only the statuses, and leaves the rest to the sanitizers. */
static inline void use_every_way(voisin_index *index, voisin_device *on)
{
    static float values[USE_QUERIES * VOISIN_MAX_DIM];
    static double fetched[3 * VOISIN_MAX_DIM];
    static int64_t ids[USE_QUERIES * USE_K];
    voisin_index_info info;
    require(voisin_index_describe(index, &info) == VOISIN_OK);
    if (!info.trained)
        return;
    for (int64_t i = 0; i < USE_QUERIES * info.dim; i++)
        values[i] = (float)((7 * (i / info.dim) + 3 * (i % info.dim)) % 23 - 11) / 4;
    voisin_array queries = as_rows_of(&info, voisin_array_f32(values, USE_QUERIES, info.dim));
    search_every_way(index, queries, ids);

    voisin_array found = voisin_array_i64(ids, 3, 1);
    voisin_array rows = as_rows_of(&info, voisin_array_f64(fetched, 3, info.dim));
    require_harmless(
        voisin_index_fetch(index, &(voisin_fetch_params){.ids = found, .out_rows = rows}));
    uint64_t sum = 0;
    voisin_save_params saving = {.writer = {discard_bytes, &sum}};
    bool native_only = info.metric == VOISIN_METRIC_COSINE || has_codes(&info);
    voisin_format last = native_only ? VOISIN_FORMAT_VOISIN : VOISIN_FORMAT_FAISS;
    for (saving.format = VOISIN_FORMAT_VOISIN; saving.format <= last; saving.format++) {
        /* Saving a graph follows its edges, and so checks them. */
        voisin_status status = voisin_index_save(index, &saving);
        require(status == VOISIN_OK || (info.degree && status == VOISIN_ERROR_INVALID));
    }
    voisin_index *copy;
    require_harmless(voisin_index_copy(index, on, NULL, &copy));
    voisin_index_release(copy);

    require(voisin_index_set_nprobe(index, 0) == VOISIN_OK);
    require(voisin_index_set_ef(index, 0) == VOISIN_OK);
    require_harmless(voisin_index_remove(index, &(voisin_remove_params){.ids = found}, NULL));
    search_every_way(index, queries, ids);
    require_harmless(voisin_index_add(index, &(voisin_add_params){.rows = queries}));
    search_every_way(index, queries, ids);

    int64_t count = VS_MIN(voisin_index_count(index) / 2, (int64_t)VS_COUNT(ids));
    voisin_array half = voisin_array_i64(ids, count, 1);
    require(voisin_index_export(index, &(voisin_export_params){.count = count, .out_ids = half}) ==
            VOISIN_OK);
    require_harmless(voisin_index_remove(index, &(voisin_remove_params){.ids = half}, NULL));
    search_every_way(index, queries, ids);
}

#endif
