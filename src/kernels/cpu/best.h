/* The best rows that one query has met: a heap with the worst of them on top. */
#ifndef VS_KERNELS_CPU_BEST_H
#define VS_KERNELS_CPU_BEST_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct vs_result {
    double key; /* Rounded; lower is better. */
    int64_t id;
} vs_result;

typedef struct vs_best {
    /* No row with a key above this, before rounding, can enter. +infinity until it is full. */
    double cutoff;
    vs_result *heap;
    int64_t count, capacity;
} vs_best;

/* To 24 significant bits, ties to even, whatever the exponent. */
static inline double vs_round_key(double key)
{
    bool subnormal = fabs(key) < DBL_MIN;
    if (subnormal)
        key *= 0x1p64;
    const uint64_t last = (uint64_t)1 << 29;
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    bits = (bits + last / 2 - 1 + (bits / last & 1)) & ~(last - 1);
    memcpy(&key, &bits, sizeof key);
    return subnormal ? key * 0x1p-64 : key;
}

static inline bool vs_result_before(vs_result a, vs_result b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.id < b.id));
}

/* Puts `entry` in the place of the top of a heap of `count`. */
static inline void vs_heap_replace(vs_result *heap, int64_t count, vs_result entry)
{
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count)
            child += vs_result_before(heap[child], heap[child + 1]);
        if (!vs_result_before(entry, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* Returns whether the cutoff may have fallen. The capacity is at least 1. */
static inline bool vs_best_offer(vs_best *best, double key, int64_t id)
{
    if (key > best->cutoff)
        return false;
    vs_result *heap = best->heap, entry = {vs_round_key(key), id};
    if (best->count < best->capacity) {
        int64_t at = best->count++;
        for (; at > 0 && vs_result_before(heap[(at - 1) / 2], entry); at = (at - 1) / 2)
            heap[at] = heap[(at - 1) / 2];
        heap[at] = entry;
        if (best->count < best->capacity)
            return false;
    } else if (vs_result_before(entry, heap[0])) {
        vs_heap_replace(heap, best->count, entry);
    } else {
        return false;
    }
    /* Every key that rounds to the top's is within 2^-24 of it. */
    best->cutoff = heap[0].key + fabs(heap[0].key) * 0x1p-23;
    return true;
}

/* Turns the heap into a list with the best first. Nothing may be offered afterwards. */
static inline void vs_best_sort(vs_best *best)
{
    for (int64_t last = best->count - 1; last > 0; last--) {
        vs_result worst = best->heap[0];
        vs_heap_replace(best->heap, last, best->heap[last]);
        best->heap[last] = worst;
    }
}

#endif
