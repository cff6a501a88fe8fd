#include "conformance/codes.h"

void require_codes(void)
{
    voisin_index *index = NULL;
    voisin_status status =
        voisin_index_create(device, &(voisin_index_params){.dim = 8, .spec = "SQ8"}, &index);
    voisin_index_release(index);
    if (status == VOISIN_ERROR_UNSUPPORTED)
        skip();
}

table table_blobs(int64_t rows, int64_t dim, int64_t blobs, double apart, double spread)
{
    table centres = table_normal(blobs, dim, 0, apart), data = table_normal(rows, dim, 0, spread);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t j = 0; j < dim; j++)
            row_at(data, row)[j] += row_at(centres, row % blobs)[j];
    return data;
}

voisin_index *filled(voisin_device *on, voisin_index_params params, voisin_array rows)
{
    voisin_index *index = NULL;
    params.dim = rows.cols;
    assert_ok(voisin_index_create(on, &params, &index));
    assert_ok(voisin_index_train(index, &(voisin_train_params){.rows = rows, .rounds = 3}));
    assert_ok(add(index, rows));
    return index;
}

double recall_of(results found, results truth)
{
    int64_t hits = 0;
    for (int64_t query = 0; query < truth.queries; query++)
        for (int64_t i = 0; i < truth.k; i++)
            for (int64_t j = 0; j < found.k; j++)
                hits += truth.ids[query * truth.k + i] == found.ids[query * found.k + j];
    return (double)hits / (double)(truth.queries * truth.k);
}
