/* What the surroundings share. The samples drop most statuses, so their results are checked. */
#ifndef SURROUNDINGS_COMMON_H
#define SURROUNDINGS_COMMON_H

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include <voisin/voisin.h>

#define OK(call) ((call) == VOISIN_OK ? (void)0 : (puts(voisin_last_error()), exit(EXIT_FAILURE)))

static inline voisin_device *open_device(void)
{
    voisin_device *device;
    OK(voisin_device_open(NULL, NULL, &device));
    return device;
}

/* Rows so far apart that, in any metric, each is its own nearest. */
static inline float *random_rows(int64_t count, int64_t dim)
{
    float *rows = malloc((size_t)(count * dim) * sizeof *rows);
    assert(rows);
    for (int64_t i = 0; i < count * dim; i++)
        rows[i] = (float)rand() / (float)RAND_MAX - 0.5f;
    return rows;
}

static inline voisin_index *flat_index(voisin_device *device, voisin_array rows)
{
    voisin_index *index;
    OK(voisin_index_create(device, &(voisin_index_params){.dim = rows.cols}, &index));
    OK(voisin_index_add(index, &(voisin_add_params){.rows = rows}));
    return index;
}

static inline voisin_buffer *host_buffer(voisin_device *device, size_t size)
{
    uint32_t flags = VOISIN_BUFFER_HOST_READABLE | VOISIN_BUFFER_HOST_WRITABLE;
    voisin_buffer *buffer;
    OK(voisin_buffer_create(device, &(voisin_buffer_params){.size = size, .flags = flags},
                            &buffer));
    return buffer;
}

static inline void assert_each_finds_itself(const int64_t *ids, int64_t count, int64_t k)
{
    for (int64_t i = 0; i < count; i++)
        assert(ids[i * k] == i);
}

#endif
