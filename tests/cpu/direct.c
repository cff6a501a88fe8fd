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

voisin_buffer random_set(int64_t rows, int percent)
{
    voisin_buffer set = guarded(vs_set_bytes(rows));
    for (int64_t row = 0; row < rows; row++) {
        uint32_t *word = (uint32_t *)set.address + row / 32, bit = (uint32_t)1 << row % 32;
        *word = data_between(0, 99) < percent ? *word | bit : *word & ~bit;
    }
    return set;
}

bool in_set(const voisin_buffer *set, int64_t row)
{
    return ((const uint32_t *)set->address)[row / 32] >> row % 32 & 1;
}

double round_by_library(double key)
{
    int exponent;
    double fraction = frexp(key, &exponent);
    return ldexp((float)fraction, exponent);
}

int compare_results(const void *left, const void *right)
{
    const vs_result *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->id > b->id) - (a->id < b->id);
}
