/* See walks.h. */
#include "conformance/walks.h"

void skip_on_software(void)
{
    if (!sized(1, 0))
        skip();
}

table smooth(int64_t count, int64_t dim)
{
    table rows = table_zeros(count, dim), hidden = table_normal(count, 8, 0, 1);
    for (int64_t i = 0; i < count * dim; i++)
        for (int64_t h = 0; h < hidden.dim; h++)
            rows.values[i] +=
                row_at(hidden, i / dim)[h] * ((i % dim * 2654435761 >> (h + 9)) % 2 ? 1 : -1);
    return rows;
}

voisin_index *graph_of(voisin_device *on, voisin_index_params params, voisin_array rows)
{
    voisin_index *index;
    params.dim = rows.cols;
    params.spec = params.spec ? params.spec : "Graph16";
    assert_ok(voisin_index_create(on, &params, &index));
    if (!describe(index).trained)
        assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = rows, .rounds = 2}));
    assert_ok(add(index, rows));
    return index;
}

voisin_index *on_cpu(voisin_index *index)
{
    if (voisin_device_describe(device)->kind == VOISIN_DEVICE_CPU)
        return index;
    voisin_device *cpu;
    voisin_index *copy;
    assert_ok(voisin_device_open("cpu", NULL, &cpu));
    assert_ok(voisin_index_copy(index, cpu, NULL, &copy));
    voisin_device_release(cpu);
    voisin_index_release(index);
    return copy;
}

double recall_against_scan(voisin_index *index, voisin_search_params params)
{
    size_t mark = allocation_mark();
    results found = ask(index, params);
    params.ef = 0;
    params.recall = 1;
    params.counts = NULL;
    results truth = ask(index, params);
    double sign = describe(index).metric == VOISIN_METRIC_L2 ? 1 : -1, hits = 0;
    for (int64_t i = 0; i < found.queries * found.k; i++) {
        int64_t first = i - i % found.k;
        assert_int_equal(found.ids[i] < 0, truth.ids[i] < 0);
        hits += sign * found.distances[i] <= sign * truth.distances[first + found.k - 1];
        for (int64_t j = first; j < first + found.k && found.ids[i] >= 0; j++) {
            assert_true(found.ids[j] != found.ids[i] || j == i);
            assert_true(truth.ids[j] != found.ids[i] || truth.distances[j] == found.distances[i]);
        }
    }
    free_since(mark);
    return hits / (double)(found.queries * found.k);
}

double recall_of_walk(voisin_index *index, voisin_search_params params)
{
    voisin_search_counts counts = {0};
    params.counts = &counts;
    double recall = recall_against_scan(index, params);
    assert_in_range(counts.screened + counts.fallback, 1,
                    params.queries.rows * describe(index).count / 2);
    return recall;
}

void remove_ids(voisin_index *index, id_list ids)
{
    voisin_remove_params params = {.ids = voisin_array_i64(ids.values, ids.count, 1)};
    assert_ok(voisin_index_remove(index, &params, NULL));
}
