/* This reads the file as docs/reference/index-files.md lays it out. */
#include "conformance/graphs.h"

#define ENTRY 0x80000000u

static uint64_t number_at(saved file, size_t offset, size_t width)
{
    uint64_t value = 0;
    while (width--)
        value = value << 8 | (uint8_t)file.bytes[offset + width];
    return value;
}

/* 0 if the file has no such section. */
static size_t section_offset(saved file, const char *name)
{
    for (size_t i = 0, at = 128; i < number_at(file, 96, 8); i++, at += 56)
        if (strncmp(file.bytes + at, name, 16) == 0)
            return number_at(file, at + 32, 8);
    return 0;
}

int64_t assert_sound_graph(voisin_index *index)
{
    size_t mark = allocation_mark();
    voisin_index_info info;
    assert_ok(voisin_index_describe(index, &info));
    saved file = save(index);
    size_t edges = section_offset(file, "edges"), marks = section_offset(file, "marks");
    size_t count = (size_t)info.count, degree = (size_t)info.degree, queued = 0;
    assert_true(marks || count == 0 || info.split == VOISIN_SPLIT_SHARDS);
    size_t *queue = allocate(count, sizeof *queue), *last_from = allocate(count, sizeof *last_from);
    bool *reached = allocate(count, sizeof *reached);
    for (size_t row = 0; marks && row < count; row++) {
        reached[row] = number_at(file, marks + 4 * row, 4) & ENTRY;
        if (reached[row])
            queue[queued++] = row;
    }
    int64_t entries = (int64_t)queued;
    for (size_t done = 0; done < queued; done++) {
        size_t row = queue[done];
        for (size_t i = 0; i <= degree; i++) {
            int32_t next = i < degree ? (int32_t)number_at(file, edges + 4 * (row * degree + i), 4)
                                      : (int32_t)(number_at(file, marks + 4 * row, 4) & ~ENTRY) - 1;
            if (next < 0)
                continue;
            assert_true((size_t)next < count && (size_t)next != row && last_from[next] != row + 1);
            last_from[next] = row + 1;
            if (!reached[next])
                queue[queued++] = (size_t)next;
            reached[next] = true;
        }
    }
    assert_int_equal(queued, marks ? count : 0);
    free_since(mark);
    return entries;
}

double shared_edges(voisin_index *one, voisin_index *other)
{
    size_t mark = allocation_mark();
    voisin_index_info info;
    assert_ok(voisin_index_describe(one, &info));
    saved a = save(one), b = save(other);
    size_t in_a = section_offset(a, "edges"), in_b = section_offset(b, "edges");
    size_t bytes = 4 * (size_t)info.degree;
    double both = 0, each = 0;
    for (size_t row = 0; row < (size_t)info.count; row++, in_a += bytes, in_b += bytes) {
        for (size_t i = 0; i < bytes; i += 4) {
            int32_t edge = (int32_t)number_at(a, in_a + i, 4);
            each += (edge >= 0) + ((int32_t)number_at(b, in_b + i, 4) >= 0);
            for (size_t j = 0; j < bytes && edge >= 0; j += 4)
                both += edge == (int32_t)number_at(b, in_b + j, 4);
        }
    }
    free_since(mark);
    return both / (each - both);
}
