#include "kernels/cpu/best.h"

/* A run of no more entries than this is sorted by insertion. */
#define SHORT_RUN 8

typedef struct run {
    int64_t first, end;
} run;

static void insert_each(vs_result *list, run part)
{
    for (int64_t i = part.first + 1; i < part.end; i++) {
        vs_result entry = list[i];
        int64_t at = i;
        for (; at > part.first && vs_result_before(entry, list[at - 1]); at--)
            list[at] = list[at - 1];
        list[at] = entry;
    }
}

/* Moves one entry to its place, with the better ones before it, and returns that place. No two are
 * equal, and the entry is a pseudo-random one, so no natural order of the list is slow. The loop
 * has no branch to mispredict. */
static int64_t partition(vs_result *list, run part, uint64_t *random)
{
    *random = *random * 6364136223846793005u + 1442695040888963407u;
    int64_t chosen =
        part.first + (int64_t)((*random >> 32) * (uint64_t)(part.end - part.first) >> 32);
    int64_t last = part.end - 1, place = part.first;
    vs_result pivot = list[chosen];
    list[chosen] = list[last];
    for (int64_t i = part.first; i < last; i++) {
        vs_result entry = list[i];
        list[i] = list[place];
        list[place] = entry;
        place += vs_result_before(entry, pivot);
    }
    list[last] = list[place];
    list[place] = pivot;
    return place;
}

void vs_best_cut(vs_best *best)
{
    int64_t kth = best->k - 1;
    uint64_t random = (uint64_t)best->worst.id;
    run part = {0, best->count};
    while (part.end - part.first > SHORT_RUN) {
        int64_t place = partition(best->list, part, &random);
        if (place <= kth)
            part.first = place + 1;
        if (place >= kth)
            part.end = place;
    }
    insert_each(best->list, part);
    best->count = best->k;
    best->worst = best->list[kth];
    /* Every key that rounds to the k-th is within 2^-24 of it. */
    best->cutoff = best->worst.key + fabs(best->worst.key) * 0x1p-23;
}

void vs_best_sort(vs_best *best)
{
    if (best->count > best->k)
        vs_best_cut(best);
    /* The longer side waits, so the run in hand halves with each one that does. */
    run waiting[32] = {{0, best->count}};
    uint64_t random = 0;
    for (int depth = 1; depth > 0;) {
        run part = waiting[--depth];
        while (part.end - part.first > SHORT_RUN) {
            int64_t place = partition(best->list, part, &random);
            run before = {part.first, place}, after = {place + 1, part.end};
            bool before_waits = place - part.first > part.end - place;
            waiting[depth++] = before_waits ? before : after;
            part = before_waits ? after : before;
        }
        insert_each(best->list, part);
    }
}
