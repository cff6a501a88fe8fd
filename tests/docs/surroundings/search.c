#include <string.h>

#include "common.h"

static void without_an_index(voisin_device *device)
{
    const int64_t count = 4;
    float points[] = {0, 0, 0, 7, 0, 0, 0, 1, 0, 0, 0, 3};
    int64_t ids[4 * 3] = {0};
#include "without-an-index-1.inc"
    assert(ids[0] == 2 && ids[1] == 3 && ids[2] == 1);
}

static void with_an_index(voisin_device *device)
{
    const int64_t count = 50, asked = 4;
    float *rows = random_rows(count, 768), *queries = rows, scores[4 * 10] = {0};
    int64_t ids[4 * 10] = {0};
#include "with-an-index-1.inc"
    assert_each_finds_itself(ids, asked, 10);
    assert(scores[0] > scores[1]);
}

static void kinds_of_index_and_streams(voisin_device *device)
{
    voisin_array rows = voisin_array_f32(random_rows(1100, 128), 1100, 128);
    int64_t ids[4] = {0};
    voisin_search_params params = {
        .queries = voisin_array_f32(rows.data, 4, 128),
        .k = 1,
        .out_ids = voisin_array_i64(ids, 4, 1),
    };
    voisin_index *index;
#include "kinds-of-index-1.inc"
    assert_each_finds_itself(ids, 4, 1);

    void *cuda_stream = NULL;
#include "arrays-and-streams-1.inc"
    assert(params.stream);
    OK(voisin_index_search(index, &params));
}

static int64_t used_ids[3];
static int used;

static void use(int64_t id, float distance)
{
    assert(distance < 0.25f && used < 3);
    used_ids[used++] = id;
}

static void radius_search(voisin_device *device)
{
    voisin_array queries = voisin_array_f32((float[]){0, 0.75f, 0.5f}, 3, 1);
    voisin_index *index = flat_index(device, queries);
    int64_t q = 2;
#include "radius-search-1.inc"
    assert(used == 2 && used_ids[0] == 2 && used_ids[1] == 1);
}

static void k_means(voisin_device *device)
{
    const int64_t count = 4096;
    static float centroids[4096 * 128];
    static int64_t labels[4096];
    float *points = random_rows(count, 128);
#include "k-means-1.inc"
    for (int64_t i = 0; i < count; i++)
        assert(memcmp(&centroids[labels[i] * 128], &points[i * 128], 128 * sizeof *points) == 0);
}

int main(void)
{
    voisin_device *device = open_device();
    without_an_index(device);
    with_an_index(device);
    kinds_of_index_and_streams(device);
    radius_search(device);
    k_means(device);
}
