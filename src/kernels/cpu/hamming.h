/* The kernels of the CPU's Hamming scan, one set for each instruction set. Each kernel takes one
 * query and one block of rows, writes their distances, and returns the least of them. */
#ifndef VS_KERNELS_CPU_HAMMING_H
#define VS_KERNELS_CPU_HAMMING_H

#include <string.h>

#include "kernels/cpu/level.h"

#define VS_BIT_BLOCK_ROWS 64

VS_INLINE int32_t vs_count_word(const uint8_t *query, const uint8_t *row, size_t at, size_t bytes)
{
    uint64_t q = 0, x = 0;
    memcpy(&q, query + at, bytes);
    memcpy(&x, row + at, bytes);
    return __builtin_popcountll(q ^ x);
}

/* The differences from byte `at` on. */
VS_INLINE int32_t vs_count_words(const uint8_t *query, const uint8_t *row, size_t at, size_t bytes)
{
    int32_t sum = 0;
    for (; at + 32 <= bytes; at += 32)
        sum += vs_count_word(query, row, at, 8) + vs_count_word(query, row, at + 8, 8) +
               vs_count_word(query, row, at + 16, 8) + vs_count_word(query, row, at + 24, 8);
    for (; at + 8 <= bytes; at += 8)
        sum += vs_count_word(query, row, at, 8);
    if (at + 4 <= bytes) {
        sum += vs_count_word(query, row, at, 4);
        at += 4;
    }
    for (; at < bytes; at++)
        sum += vs_count_word(query, row, at, 1);
    return sum;
}

/* Calls `body(bytes, ...)`. The usual lengths of short rows are constants there, so they get loops
 * of their own, which keep the query in registers. */
#define VS_BY_LENGTH(body, bytes, ...)                                                             \
    ((bytes) == 8    ? body(8, __VA_ARGS__)                                                        \
     : (bytes) == 16 ? body(16, __VA_ARGS__)                                                       \
     : (bytes) == 32 ? body(32, __VA_ARGS__)                                                       \
     : (bytes) == 64 ? body(64, __VA_ARGS__)                                                       \
                     : body(bytes, __VA_ARGS__))

/* From 1 to VS_BIT_BLOCK_ROWS stored rows, with any alignment. */
typedef struct vs_bit_rows {
    const uint8_t *first;
    size_t stride, bytes;
    int count;
} vs_bit_rows;

/* For few queries: reads the rows where they are. */
typedef int32_t vs_bit_row_kernel(const uint8_t *query, const vs_bit_rows *rows,
                                  int32_t *distances);

/* For many queries: reads a transposed copy of a whole block, which is aligned to 64 bytes. Word j
 * of row r is at j * VS_BIT_BLOCK_ROWS + r. */
typedef int32_t vs_bit_block_kernel(const uint32_t *query, const uint32_t *block, int64_t words,
                                    int32_t *distances);

typedef struct vs_bit_kernels {
    vs_bit_row_kernel *by_rows;
    vs_bit_block_kernel *by_block;
    int block_queries; /* The fewest queries that repay transposing a block. */
    /* For `by_block`, each word is split in two: the low halves of its bytes, and the high. */
    bool splits;
} vs_bit_kernels;

const vs_bit_kernels *vs_bit_kernels_of(const vs_level *level);

#endif
