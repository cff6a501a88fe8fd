/* Finds the three nearest neighbours of each point of a grid, on the best device there is.
 *
 *     cc first_search.c $(pkg-config --cflags --libs voisin) */
#include <inttypes.h>
#include <stdio.h>

#include <voisin/voisin.h>

enum {
    SIDE = 20,
    COUNT = SIDE * SIDE * SIDE,
    K = 3
};

static float points[COUNT][3];
static int64_t ids[COUNT][K];

int main(void)
{
    for (int i = 0; i < COUNT; i++)
        for (int axis = 0, rest = i; axis < 3; axis++, rest /= SIDE)
            points[i][axis] = (float)(rest % SIDE);

    voisin_device *device;
    voisin_status status = voisin_device_open("auto", NULL, &device);
    if (status == VOISIN_OK)
        status = voisin_knn(device, &(voisin_knn_params){
                                        .base = voisin_array_f32(points[0], COUNT, 3),
                                        .k = K,
                                        .exclude_self = true,
                                        .out_ids = voisin_array_i64(ids[0], COUNT, K),
                                    });
    if (status == VOISIN_OK)
        printf("%s: the nearest to point 0 are %" PRId64 ", %" PRId64 " and %" PRId64 "\n",
               voisin_device_describe(device)->name, ids[0][0], ids[0][1], ids[0][2]);
    else
        fprintf(stderr, "%s\n", voisin_last_error());
    voisin_device_release(device);
    return status != VOISIN_OK;
}
