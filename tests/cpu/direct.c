#include "cpu/direct.h"

#include "cpu/data.h"
#include "support/test.h"

#define GUARD_BYTES 256

voisin_stream open_stream(int level, int threads)
{
    voisin_stream stream = {0};
    assert_ok(
        voisin_device_open("cpu", &(voisin_device_params){.threads = threads}, &stream.device));
    stream.device->path = level;
    return stream;
}

int best_level(void)
{
    int level = vs_level_count - 1;
    while (!vs_levels[level]->usable())
        level--;
    return level;
}

voisin_buffer guarded(size_t bytes)
{
    return (voisin_buffer){.size = bytes, .address = data_alloc(bytes + GUARD_BYTES)};
}

void check_and_free(voisin_buffer *buffer)
{
    for (size_t i = 0; i < GUARD_BYTES; i++)
        assert_int_equal(((uint8_t *)buffer->address)[buffer->size + i], DATA_POISON);
    free(buffer->address);
}

voisin_array packed(voisin_type type, const void *data, int64_t rows, int64_t cols)
{
    voisin_array array = voisin_array_of(type, data, rows, cols);
    array.stride = (size_t)cols * voisin_type_size(type);
    return array;
}
