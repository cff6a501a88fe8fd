#include "conformance/model.h"

#include <math.h>

const char *const kinds[4] = {"Flat", "SQfp16", "IVF8,Flat", "IVF8,SQfp16"};

id_list ids_below(int64_t count, int64_t limit)
{
    id_list ids = {count, allocate((size_t)count, sizeof(int64_t))};
    for (int64_t i = 0; i < count; i++)
        ids.values[i] = (int64_t)random_below((uint64_t)limit);
    return ids;
}

id_list ids_from(int64_t first, int64_t count, int64_t step)
{
    id_list ids = {count, allocate((size_t)count, sizeof(int64_t))};
    for (int64_t i = 0; i < count; i++)
        ids.values[i] = first + i * step;
    return ids;
}

static void transfer(model *m, voisin_buffer *buffer, void *host, bool back)
{
    voisin_stream *stream;
    voisin_range all = {buffer, 0, voisin_buffer_size(buffer)};
    assert_ok(voisin_stream_create(m->device, &stream));
    assert_ok(back ? voisin_buffer_read(stream, host, all)
                   : voisin_buffer_write(stream, all, host));
    assert_ok(voisin_stream_synchronize(stream));
    voisin_stream_release(stream);
}

/* A host array as the index is to get it. `collect` brings what the index wrote back to it. */
static voisin_array place(model *m, voisin_array array)
{
    if (!m->resident || !array.data || array.rows == 0)
        return array;
    size_t width = (size_t)array.cols * voisin_type_size(array.type);
    size_t size = (size_t)(array.rows - 1) * (array.stride ? array.stride : width) + width;
    assert_ok(
        voisin_buffer_create(m->device, &(voisin_buffer_params){.size = size}, &array.buffer));
    transfer(m, array.buffer, array.data, false);
    m->placed[m->placed_count].buffer = array.buffer;
    m->placed[m->placed_count++].host = array.data;
    array.data = NULL;
    return array;
}

static void collect(model *m)
{
    while (m->placed_count) {
        voisin_buffer *buffer = m->placed[--m->placed_count].buffer;
        transfer(m, buffer, m->placed[m->placed_count].host, true);
        voisin_buffer_release(buffer, NULL);
    }
}

/* Every other list has a stride. */
static voisin_array place_ids(model *m, id_list ids)
{
    if (!ids.values)
        return (voisin_array){0};
    int64_t step = 1 + ids.count % 2, *spread = allocate((size_t)ids.count, 2 * sizeof(int64_t));
    for (int64_t i = 0; i < ids.count; i++)
        spread[i * step] = ids.values[i];
    voisin_array array = voisin_array_i64(spread, ids.count, 1);
    array.stride = (size_t)step * sizeof(int64_t);
    return place(m, array);
}

static voisin_array place_table(model *m, table data)
{
    return place(m, voisin_array_f64(data.values, data.rows, data.dim));
}

static voisin_metric routing_of(const model *m)
{
    if (m->params.routing == VOISIN_ROUTING_METRIC)
        return m->params.metric;
    return m->params.routing == VOISIN_ROUTING_L2 ? VOISIN_METRIC_L2 : VOISIN_METRIC_IP;
}

model model_create(voisin_device *on, voisin_index_params params, int64_t capacity)
{
    model m = {
        .device = on,
        .params = params,
        .half = strstr(params.spec, "SQfp16") != NULL,
        .refined = strstr(params.spec, "Refine") != NULL,
        .origin = allocate((size_t)params.dim, sizeof(double)),
        .shifts = allocate((size_t)capacity, sizeof(double)),
        .rows = table_slice(table_zeros(capacity, params.dim), 0, 0),
        .ids = allocate((size_t)capacity, sizeof(int64_t)),
        .lists = allocate((size_t)capacity, sizeof(int64_t)),
        .positional = true,
        .every = 1,
    };
    m.spills = strstr(params.spec, "_Spill") ? allocate((size_t)capacity, sizeof(int64_t)) : NULL;
    /* At 8 bits, reranking goes by a proven bound. */
    m.exact = (m.refined && !(m.spills && strstr(params.spec, "8,Refine"))) ||
              strcmp(params.spec, "Auto") == 0;
    m.estimated = !m.refined && (strstr(params.spec, "RaBitQ") || strstr(params.spec, "SQ8"));
    assert_ok(voisin_index_create(on, &params, &m.index));
    m.centroids = table_zeros(describe(m.index).lists, params.dim);
    if (!params.nprobe) {
        m.params.nprobe = llround(sqrt((double)m.centroids.rows));
        assert_ok(voisin_index_set_nprobe(m.index, m.params.nprobe));
    }
    return m;
}

model model_of(const char *spec, voisin_metric metric, table rows, id_list ids)
{
    voisin_index_params params = {.dim = rows.dim, .spec = spec, .metric = metric};
    model m = model_create(device, params, 2 * rows.rows);
    model_train(&m, (voisin_train_params){.rows = as_f32(rows), .rounds = 3});
    model_add(&m, rows, VOISIN_TYPE_F32, ids);
    fill_screen(m.index);
    return m;
}

void model_train(model *m, voisin_train_params params)
{
    if (m->estimated &&
        !m->centroids.rows) { /* The index would not tell the origin that it found. */
        for (int64_t j = 0; j < m->rows.dim; j++)
            m->origin[j] = (double)random_below(7);
        params = (voisin_train_params){.centroids = voisin_array_f64(m->origin, 1, m->rows.dim)};
    }
    params.rows = place(m, params.rows);
    params.centroids = place(m, params.centroids);
    assert_ok(voisin_index_train(m->index, &params));
    if (m->centroids.rows)
        assert_ok(voisin_index_export(
            m->index, &(voisin_export_params){.out_centroids = place_table(m, m->centroids)}));
    collect(m);
}

/* The index chooses among centroids that are as near as each other. */
static void adopt_lists(model *m, int64_t first, int64_t count)
{
    voisin_export_params params = {
        .first = first, .count = count, .out_lists = voisin_array_i64(m->lists + first, count, 1)};
    assert_ok(voisin_index_export(m->index, &params));
    for (int64_t row = first; row < first + count; row++) {
        assert_in_range(m->lists[row], 0, m->centroids.rows - 1);
        const double *x = row_at(m->rows, row);
        double slack, more;
        double key =
            key_of(x, row_at(m->centroids, m->lists[row]), m->rows.dim, routing_of(m), &slack);
        for (int64_t list = 0; list < m->centroids.rows && row % m->every == 0; list++) {
            double other = key_of(x, row_at(m->centroids, list), m->rows.dim, routing_of(m), &more);
            assert_true(key <= other + fmax(slack, more));
        }
    }
}

/* Only a saved file tells the second lists. Its table of sections has entries of 56 bytes from byte
 * 128 on, with each section's offset at 32. The older rows must have kept their lists. */
static void adopt_spills(model *m, int64_t first)
{
    size_t mark = allocation_mark();
    const char *file = save(m->index).bytes, *entry = file + 128;
    while (strcmp(entry, "spills") != 0)
        entry += 56;
    uint64_t offset;
    memcpy(&offset, entry + 32, sizeof offset);
    for (int64_t row = 0; row < m->rows.rows; row++) {
        int32_t list;
        memcpy(&list, file + offset + (size_t)row * sizeof list, sizeof list);
        assert_in_range(list, 0, m->centroids.rows - 1);
        assert_true(list != m->lists[row] && (row >= first || list == m->spills[row]));
        m->spills[row] = list;
    }
    free_since(mark);
}

/* float16 differences from the centroid, if they are kept, taken and added back in float32. */
static void round_to_codes(model *m, int64_t first, int64_t count)
{
    table codes = table_slice(m->rows, first, count);
    bool differences = m->centroids.rows && !m->refined && !m->spills &&
                       m->params.metric != VOISIN_METRIC_COSINE &&
                       routing_of(m) == VOISIN_METRIC_L2;
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int64_t i = 0; i < count && differences; i++) {
            const double *centroid = row_at(m->centroids, m->lists[first + i]);
            for (int64_t j = 0; j < codes.dim; j++)
                row_at(codes, i)[j] = (float)row_at(codes, i)[j] + (float)(sign * centroid[j]);
        }
        if (sign < 0)
            table_encode(codes, VOISIN_TYPE_F16, 0);
    }
}

/* For each row, whether the list has its id. */
static bool *listed_rows(const model *m, id_list ids)
{
    bool *listed = allocate((size_t)m->rows.rows, sizeof *listed);
    int64_t *sorted = allocate((size_t)ids.count, sizeof *sorted);
    if (ids.count)
        memcpy(sorted, ids.values, (size_t)ids.count * sizeof *sorted);
    qsort(sorted, (size_t)ids.count, sizeof *sorted, compare_ids);
    for (int64_t row = 0; row < m->rows.rows; row++)
        listed[row] = bsearch(&m->ids[row], sorted, (size_t)ids.count, sizeof *sorted, compare_ids);
    return listed;
}

/* Takes the rows with these ids out of the reference, and returns their number. */
static int64_t forget(model *m, id_list ids)
{
    const bool *gone = listed_rows(m, ids);
    int64_t before = m->rows.rows, kept = 0;
    for (int64_t row = 0; row < before; row++) {
        if (gone[row])
            continue;
        memmove(row_at(m->rows, kept), row_at(m->rows, row), (size_t)m->rows.dim * sizeof(double));
        m->ids[kept] = m->ids[row];
        m->shifts[kept] = m->shifts[row];
        if (m->spills)
            m->spills[kept] = m->spills[row];
        m->lists[kept++] = m->lists[row];
    }
    m->rows.rows = kept;
    return before - kept;
}

static void put(model *m, table rows, voisin_type type, id_list ids, bool replaces)
{
    int64_t first_id = -1, replaced = -1;
    voisin_add_params params = {.rows = place(m, table_encode(rows, type, rows.rows % 2)),
                                .ids = place_ids(m, ids),
                                .out_first_id = &first_id,
                                .out_replaced = &replaced};
    assert_ok((replaces ? voisin_index_upsert : voisin_index_add)(m->index, &params));
    collect(m);
    assert_int_equal(replaced, replaces ? forget(m, ids) : 0);
    assert_true(ids.values || first_id == m->next_id);
    int64_t first = m->rows.rows;

    memcpy(row_at(m->rows, first), rows.values, (size_t)(rows.rows * rows.dim) * sizeof(double));
    for (int64_t i = 0; i < rows.rows; i++)
        m->ids[first + i] = ids.values ? ids.values[i] : m->next_id + i;
    m->positional &= rows.rows == 0 || (!ids.values && m->next_id == first);
    m->rows.rows += rows.rows;
    m->next_id = rows.rows > INT64_MAX - m->next_id ? INT64_MAX : m->next_id + rows.rows;
    for (int64_t i = 0; i < ids.count; i++)
        m->next_id =
            ids.values[i] >= m->next_id ? ids.values[i] + (ids.values[i] < INT64_MAX) : m->next_id;
    if (m->half || m->estimated)
        as_f32(table_slice(m->rows, first, rows.rows));
    if (m->half && m->refined)
        round_to_codes(m, first, rows.rows);
    if (m->centroids.rows)
        adopt_lists(m, first, rows.rows);
    if (m->spills && rows.rows)
        adopt_spills(m, first);
    if (m->half)
        round_to_codes(m, first, rows.rows);
    if (m->estimated)
        adopt_decoded(m, first, rows.rows);
}

void model_add(model *m, table rows, voisin_type type, id_list ids)
{
    put(m, rows, type, ids, false);
}

void model_upsert(model *m, table rows, voisin_type type, id_list ids)
{
    put(m, rows, type, ids, true);
}

void model_remove(model *m, id_list ids, bool renumber)
{
    int64_t removed = -1;
    voisin_remove_params params = {.ids = place_ids(m, ids), .renumber = renumber};
    assert_ok(voisin_index_remove(m->index, &params, &removed));
    collect(m);
    assert_int_equal(removed, forget(m, ids));
    for (int64_t row = 0; row < m->rows.rows && renumber; row++)
        m->ids[row] = row;
    m->next_id = renumber ? m->rows.rows : m->next_id;
    m->positional = renumber || (m->positional && removed == 0);
}

void model_remove_passing(model *m, const model_filter *filter)
{
    int64_t removed = -1;
    assert_ok(voisin_index_remove(m->index, &(voisin_remove_params){.filter = filter_made(filter)},
                                  &removed));
    id_list passing = {0, allocate((size_t)m->rows.rows, sizeof(int64_t))};
    for (int64_t row = 0; row < m->rows.rows; row++)
        if (filter_passes(filter, m->ids[row]))
            passing.values[passing.count++] = m->ids[row];
    assert_int_equal(removed, forget(m, passing));
    m->positional &= removed == 0;
}

void model_reset(model *m)
{
    assert_ok(voisin_index_reset(m->index));
    m->rows.rows = m->next_id = 0;
    m->positional = true;
}

void model_replace(model *m, voisin_device *on, voisin_index *index)
{
    voisin_index_release(m->index);
    m->index = index;
    m->device = on;
}

static candidates all_rows(const model *m)
{
    size_t count = (size_t)m->rows.rows;
    int64_t(*pairs)[2] = allocate(count, sizeof *pairs), *by_id = allocate(count, sizeof *by_id);
    for (size_t row = 0; row < count; row++) {
        pairs[row][0] = m->ids[row];
        pairs[row][1] = (int64_t)row;
    }
    qsort(pairs, count, sizeof *pairs, compare_ids);
    for (size_t i = 0; i < count; i++)
        by_id[i] = pairs[i][1];
    return (candidates){m->rows, m->params.metric, m->ids, by_id, NULL};
}

/* The allowed rows in the lists that this query looks in. */
static const bool *admitted_for(const model *m, const question *asked, const bool *allowed,
                                int64_t number)
{
    const double *query = row_at(asked->queries, number);
    const model_filter *filter = asked->filters ? asked->filters[number] : asked->filter;
    int64_t lists = m->centroids.rows, nprobe = asked->nprobe ? asked->nprobe : m->params.nprobe;
    double *keys = allocate((size_t)lists, sizeof *keys);
    bool *probed = allocate((size_t)lists, sizeof *probed);
    double unused;
    for (int64_t i = 0; i < lists; i++) {
        /* float32's precision, with no limit on the exponent. */
        int exponent;
        double key = key_of(query, row_at(m->centroids, i), m->rows.dim, routing_of(m), &unused);
        float fraction = (float)frexp(key, &exponent);
        keys[i] = ldexp(fraction, exponent);
    }
    for (int64_t i = 0; i < lists; i++) {
        int64_t nearer = 0;
        for (int64_t j = 0; j < lists; j++)
            nearer += keys[j] < keys[i] || (keys[j] == keys[i] && j < i);
        probed[i] = nearer < nprobe || m->exact;
    }
    bool *admitted = allocate((size_t)m->rows.rows, sizeof *admitted);
    for (int64_t row = 0; row < m->rows.rows; row++)
        admitted[row] =
            (!allowed || allowed[row]) &&
            (!lists || probed[m->lists[row]] || (m->spills && probed[m->spills[row]])) &&
            filter_passes(filter, m->ids[row]);
    return admitted;
}

/* One of `nearest` and `within` is NULL. */
static void check_answers(const model *m, const question *asked, const results *nearest,
                          const voisin_matches *within)
{
    size_t mark = allocation_mark();
    candidates among = all_rows(m);
    const bool *allowed = asked->allow.values ? listed_rows(m, asked->allow) : NULL;
    for (int64_t q = 0; q < asked->queries.rows; q += m->every) {
        const double *query = row_at(asked->queries, q);
        among.admitted = admitted_for(m, asked, allowed, q);
        int64_t first = nearest ? 0 : within->offsets[q];
        results found =
            nearest ? results_slice(*nearest, q, 1)
                    : (results){1, within->offsets[q + 1] - first, (int64_t *)within->ids + first,
                                (float *)within->distances + first};
        if (m->estimated)
            assert_estimates(m, among.admitted, query, nearest ? NULL : &asked->radius, found);
        else if (nearest)
            assert_best(among, query, found);
        else
            assert_within(among, query, asked->radius, found);
    }
    free_since(mark);
}

static voisin_array place_queries(model *m, const question *asked)
{
    return place(m, table_encode(asked->queries, asked->type ? asked->type : VOISIN_TYPE_F32,
                                 asked->queries.rows % 2));
}

static voisin_filter **own_filters(const question *asked)
{
    size_t count = (size_t)asked->queries.rows;
    voisin_filter **made = asked->filters ? allocate(count, sizeof(voisin_filter *)) : NULL;
    for (size_t q = 0; made && q < count; q++)
        made[q] = filter_made(asked->filters[q]);
    return made;
}

results model_search(model *m, question asked)
{
    results found = results_create(asked.queries.rows, asked.k);
    voisin_search_params params = {
        .queries = place_queries(m, &asked),
        .k = asked.k,
        .out_ids = place(m, ids_of(found)),
        .out_distances = place(m, distances_of(found)),
        .nprobe = m->exact ? 0 : asked.nprobe,
        .recall = m->exact,
        .allow = place_ids(m, asked.allow),
        .filter = filter_made(asked.filter),
        .filters = own_filters(&asked),
    };
    assert_ok(voisin_index_search(m->index, &params));
    collect(m);
    check_answers(m, &asked, &found, NULL);
    return found;
}

int64_t model_search_radius(model *m, question asked)
{
    voisin_radius_params params = {
        .queries = place_queries(m, &asked),
        .radius = asked.radius,
        .nprobe = m->exact ? 0 : asked.nprobe,
        .recall = m->exact,
        .allow = place_ids(m, asked.allow),
        .filter = filter_made(asked.filter),
        .filters = own_filters(&asked),
        .on_device = m->resident,
    };
    voisin_matches *found;
    assert_ok(voisin_index_search_radius(m->index, &params, &found));
    collect(m);
    assert_true(found->queries == asked.queries.rows && found->offsets[0] == 0);
    int64_t count = found->offsets[found->queries];
    voisin_matches on_host = *found;
    if (params.on_device) {
        assert_true(!found->ids && !found->distances);
        results copy = results_create(count, 1);
        voisin_array ids = ids_of(copy), distances = place(m, distances_of(copy));
        assert_ok(voisin_matches_copy(found, &ids, &distances, NULL));
        collect(m);
        on_host.ids = copy.ids;
        on_host.distances = copy.distances;
    }
    check_answers(m, &asked, NULL, &on_host);
    voisin_matches_release(found);
    return count;
}

static void assert_row(const model *m, const double *got, int64_t row)
{
    double tolerance = m->estimated ? decoding_tolerance(m, row) : 0;
    for (int64_t j = 0; j < m->rows.dim; j++)
        if (!(fabs(got[j] - row_at(m->rows, row)[j]) <= tolerance))
            fail_with("row %d, column %d is %.17g, not %.17g", (int)row, (int)j, got[j],
                      row_at(m->rows, row)[j]);
}

/* Without `out_found`, only -1 may be missing. */
static void check_fetch(model *m, id_list ids, bool newest)
{
    int64_t *expected = allocate((size_t)ids.count, sizeof *expected);
    int64_t *positions = allocate((size_t)ids.count, sizeof *positions);
    bool *found = allocate((size_t)ids.count, sizeof *found), strangers = false;
    for (int64_t i = 0; i < ids.count; i++) {
        expected[i] = -1;
        for (int64_t row = 0; row < m->rows.rows && (newest || expected[i] < 0); row++)
            if (m->ids[row] == ids.values[i])
                expected[i] = row;
        strangers |= expected[i] < 0 && ids.values[i] != -1;
    }
    table got = table_zeros(ids.count, m->rows.dim);
    voisin_fetch_params params = {.ids = place_ids(m, ids),
                                  .out_rows = place_table(m, got),
                                  .out_found = strangers ? found : NULL,
                                  .newest = newest,
                                  .out_positions = positions};
    assert_ok(voisin_index_fetch(m->index, &params));
    collect(m);
    for (int64_t i = 0; i < ids.count; i++) {
        bool exists = expected[i] >= 0;
        assert_true(positions[i] == expected[i]);
        assert_true(!strangers || found[i] == exists);
        for (int64_t j = 0; j < got.dim && !exists; j++)
            assert_true(isnan(row_at(got, i)[j]));
        if (exists)
            assert_row(m, row_at(got, i), expected[i]);
    }
}

/* One call in four asks for the newest rows. That builds the id map, so the others must stay more
 * common for the kernel that needs no map to be tested. */
void model_fetch(model *m, id_list ids)
{
    check_fetch(m, ids, (ids.count + m->rows.rows) % 4 == 3);
}

void model_export(model *m, int64_t first, int64_t count)
{
    voisin_index_info info = describe(m->index);
    assert_string_equal(info.spec, m->params.spec);
    assert_int_equal(info.count, m->rows.rows);
    assert_int_equal(voisin_index_count(m->index), m->rows.rows);
    assert_int_equal(info.next_id, m->next_id);
    assert_int_equal(info.positional, m->positional);

    info.lists = m->centroids.rows ? info.lists : 0; /* The reference ignores Auto's. */
    table rows = table_zeros(count, m->rows.dim), centroids = table_zeros(info.lists, info.dim);
    id_list ids = ids_from(-1, count, 0), lists = ids_from(0, count, 0);
    voisin_export_params params = {.first = first,
                                   .count = count,
                                   .out_rows = place_table(m, rows),
                                   .out_ids = place(m, voisin_array_i64(ids.values, count, 1))};
    if (info.lists) {
        params.out_lists = place(m, voisin_array_i64(lists.values, count, 1));
        params.out_centroids = place_table(m, centroids);
    }
    assert_ok(voisin_index_export(m->index, &params));
    collect(m);
    for (int64_t i = 0; i < count; i++) {
        assert_row(m, row_at(rows, i), first + i);
        assert_int_equal(ids.values[i], m->ids[first + i]);
        assert_int_equal(lists.values[i], m->lists[first + i]);
    }
    assert_memory_equal(centroids.values, m->centroids.values,
                        (size_t)(info.lists * info.dim) * sizeof(double));
}
