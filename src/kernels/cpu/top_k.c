/* Pruning and sorting a query's list of results: a bucket sort for short lists, a radix sort for
 * long ones, and otherwise quickselect and quicksort. */
#include "kernels/cpu/top_k.h"

#include "base/checked.h"

/* A run of no more entries than this is sorted by insertion. */
#define SHORT_RUN 8
/* A list of more entries than this is pruned with a histogram. */
#define HISTOGRAM_LIST 48
#define BINS 64
/* A list of up to SHORT_LIST entries is bucket-sorted, unless some bucket would get more than
 * FULL_BUCKET of them. */
#define SHORT_LIST 192
#define FULL_BUCKET 24
/* A list of at least LONG_LIST entries is radix-sorted, by digits of up to DIGIT_BITS. */
#define LONG_LIST 256
#define DIGIT_BITS 11
#define CLEARED_BITS 29 /* By vs_round_key, unless the key is subnormal. */

typedef struct result_run {
    int64_t first, end;
} result_run;

static void insert_each(vs_result *list, result_run part)
{
    for (int64_t i = part.first + 1; i < part.end; i++) {
        vs_result entry = list[i];
        int64_t at = i;
        for (; at > part.first && vs_result_before(entry, list[at - 1]); at--)
            list[at] = list[at - 1];
        list[at] = entry;
    }
}

/* Moves the entries that sort before `pivot` to the front, and with `equal` those that equal it
 * too. Returns where they end. The loop has no branch to mispredict. */
static inline int64_t move_to_front(vs_result *list, result_run part, vs_result pivot, bool equal)
{
    int64_t position = part.first;
    for (int64_t i = part.first; i < part.end; i++) {
        vs_result entry = list[i];
        list[i] = list[position];
        list[position] = entry;
        position += equal ? !vs_result_before(pivot, entry) : vs_result_before(entry, pivot);
    }
    return position;
}

/* Partitions around a random pivot, and returns the run of entries that are now in their final
 * positions. If no entry is better than the pivot, that run includes all its equals, so that many
 * equal entries do not take quadratic time. */
static result_run partition(vs_result *list, result_run part, uint64_t *random)
{
    int64_t chosen = vs_random_position(part.first, part.end, random), last = part.end - 1;
    vs_result pivot = list[chosen];
    list[chosen] = list[last];
    int64_t position = move_to_front(list, (result_run){part.first, last}, pivot, false);
    list[last] = list[position];
    list[position] = pivot;
    if (position > part.first)
        return (result_run){position, position + 1};
    return (result_run){position,
                        move_to_front(list, (result_run){position + 1, part.end}, pivot, true)};
}

/* Finds the lowest and the highest key, and returns whether buckets can tell them apart. */
static inline bool find_range(const vs_result *list, int64_t count, double *low, double *high)
{
    *low = *high = list[0].key;
    for (int64_t i = 1; i < count; i++) {
        *low = list[i].key < *low ? list[i].key : *low;
        *high = list[i].key > *high ? list[i].key : *high;
    }
    return *high - *low >= 0x1p-1000;
}

/* Moves the entries of the histogram's bins before `end` to the front, and returns where they end.
 */
static inline int64_t move_bins(vs_result *list, result_run part, double low, double gain, int end)
{
    int64_t position = part.first;
    for (int64_t i = part.first; i < part.end; i++) {
        vs_result entry = list[i];
        list[i] = list[position];
        list[position] = entry;
        position += (entry.key - low) * gain < end;
    }
    return position;
}

/* Partitions the list around the bin that has the `kth` entry, and returns that bin's run. */
static result_run narrow_by_histogram(vs_result *list, int64_t count, int64_t kth)
{
    double low, high;
    if (!find_range(list, count, &low, &high))
        return (result_run){0, count};
    double gain = (BINS - 0.5) / (high - low);
    uint32_t sizes[BINS] = {0};
    for (int64_t i = 0; i < count; i++)
        sizes[(int)((list[i].key - low) * gain)]++;
    int bin = BINS - 1;
    for (int64_t before = count - sizes[bin]; before > kth; before -= sizes[bin])
        bin--;
    int64_t first = move_bins(list, (result_run){0, count}, low, gain, bin);
    return (result_run){first, move_bins(list, (result_run){first, count}, low, gain, bin + 1)};
}

/* Sorts a short list whose keys are spread out, and returns whether it did. Buckets of equal width
 * leave the list nearly sorted, for a third of the cost of quicksort. */
static bool sort_short(vs_result *list, int64_t count)
{
    if (count > SHORT_LIST)
        return false;
    if (count > SHORT_RUN / 2) {
        double low, high;
        if (!find_range(list, count, &low, &high))
            return false;
        int64_t buckets = 2 * count;
        double gain = ((double)buckets - 0.5) / (high - low);
        uint16_t bucket[SHORT_LIST];
        uint8_t starts[2 * SHORT_LIST] = {0};
        vs_result copy[SHORT_LIST];
        for (int64_t i = 0; i < count; i++) {
            copy[i] = list[i];
            bucket[i] = (uint16_t)((list[i].key - low) * gain);
            if (++starts[bucket[i]] > FULL_BUCKET)
                return false;
        }
        for (int64_t i = 0, before = 0; i < buckets; i++) {
            before += starts[i];
            starts[i] = (uint8_t)(before - starts[i]);
        }
        for (int64_t i = 0; i < count; i++)
            list[starts[bucket[i]]++] = copy[i];
    }
    insert_each(list, (result_run){0, count});
    return true;
}

static int bits_in(uint64_t value)
{
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* A key as an integer that sorts in the same order, without the bits that rounding has cleared. */
static int64_t rank_of_key(double key)
{
    uint64_t bits;
    memcpy(&bits, &key, sizeof bits);
    int64_t size = (int64_t)((bits & INT64_MAX) >> CLEARED_BITS);
    return bits >> 63 ? -size : size;
}

static double key_of_rank(int64_t rank)
{
    uint64_t bits = (uint64_t)(rank < 0 ? -rank : rank) << CLEARED_BITS | (uint64_t)(rank < 0)
                                                                              << 63;
    double key;
    memcpy(&key, &bits, sizeof key);
    return key;
}

/* Words that lie in a list's memory. */
typedef uint64_t packed_result __attribute__((may_alias));

/* One pass of a stable sort, by the digit of `bits` bits from `shift` up. */
static void sort_by_digit(const packed_result *from, packed_result *to, int64_t count, int shift,
                          int bits)
{
    uint32_t starts[1 << DIGIT_BITS], mask = (1u << bits) - 1;
    memset(starts, 0, sizeof *starts << bits);
    for (int64_t i = 0; i < count; i++)
        starts[from[i] >> shift & mask]++;
    for (uint32_t digit = 0, before = 0; digit <= mask; digit++) {
        before += starts[digit];
        starts[digit] = before - starts[digit];
    }
    for (int64_t i = 0; i < count; i++)
        to[starts[from[i] >> shift & mask]++] = from[i];
}

/* Sorts by the bits from `low` to below `high`. `spare` has space for as many words. */
static void sort_by_bits(packed_result *words, packed_result *spare, int64_t count, int low,
                         int high)
{
    int width = VS_MIN(bits_in((uint64_t)count), DIGIT_BITS);
    for (; low < high; low += 2 * width) {
        sort_by_digit(words, spare, count, low, width);
        sort_by_digit(spare, words, count, VS_MIN(low + width, 63), width);
    }
}

/* Two digits usually tell nearly all the words apart, so the other bits are sorted only in the runs
 * that are then out of order. */
static void sort_words(packed_result *words, packed_result *spare, int64_t count, int bits)
{
    int low = VS_MAX(bits - 2 * VS_MIN(bits_in((uint64_t)count), DIGIT_BITS), 0);
    sort_by_bits(words, spare, count, low, bits);
    for (int64_t end = 1; end < count; end++) {
        if (words[end - 1] <= words[end])
            continue;
        int64_t first = end - 1;
        while (first > 0 && (words[first - 1] ^ words[end]) >> low == 0)
            first--;
        while (end < count && (words[end] ^ words[first]) >> low == 0)
            end++;
        if (end - first > FULL_BUCKET) {
            sort_by_bits(words + first, spare, end - first, 0, low);
            continue;
        }
        for (int64_t i = first + 1; i < end; i++) {
            uint64_t word = words[i];
            int64_t at = i;
            for (; at > first && word < words[at - 1]; at--)
                words[at] = words[at - 1];
            words[at] = word;
        }
    }
}

/* Sorts a long list by radix, and returns whether it did. It does if the ranges of the keys and of
 * the ids fit in one word together, which frees half of the list's memory for the sort to use. */
static bool sort_long(vs_result *list, int64_t count)
{
    if (count < LONG_LIST)
        return false;
    int64_t first_id = INT64_MAX, last_id = INT64_MIN;
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        if (fabs(list[i].key) < DBL_MIN && list[i].key != 0)
            return false;
        low = VS_MIN(list[i].key, low);
        high = VS_MAX(list[i].key, high);
        first_id = VS_MIN(first_id, list[i].id);
        last_id = VS_MAX(last_id, list[i].id);
    }
    int64_t lowest = rank_of_key(low), highest = rank_of_key(high);
    int id_bits = bits_in((uint64_t)last_id - (uint64_t)first_id);
    int bits = id_bits + bits_in((uint64_t)(highest - lowest));
    if (bits >= 64)
        return false;

    packed_result *front = (packed_result *)list;
    for (int64_t i = 0; i < count; i++)
        front[i] = (uint64_t)(rank_of_key(list[i].key) - lowest) << id_bits |
                   ((uint64_t)list[i].id - (uint64_t)first_id);
    sort_words(front, front + count, count, bits);
    for (int64_t i = count - 1; i >= 0; i--) {
        uint64_t word = front[i], id = word & (((uint64_t)1 << id_bits) - 1);
        list[i] = (vs_result){key_of_rank(lowest + (int64_t)(word >> id_bits)),
                              (int64_t)((uint64_t)first_id + id)};
    }
    return true;
}

static bool is_sorted(const vs_result *list, int64_t count)
{
    int64_t sorted = 1;
    while (sorted < count && !vs_result_before(list[sorted], list[sorted - 1]))
        sorted++;
    return sorted >= count;
}

void vs_top_k_prune(vs_top_k *top_k)
{
    int64_t kth = top_k->k - 1;
    uint64_t random = (uint64_t)top_k->worst.id;
    result_run part = {0, top_k->count};
    if (top_k->count > HISTOGRAM_LIST)
        part = narrow_by_histogram(top_k->list, top_k->count, kth);
    else if (sort_short(top_k->list, top_k->count))
        part.end = 0;
    while (part.end - part.first > SHORT_RUN) {
        result_run placed = partition(top_k->list, part, &random);
        if (placed.first <= kth)
            part.first = placed.end;
        if (placed.end > kth)
            part.end = placed.first;
    }
    insert_each(top_k->list, part);
    top_k->count = top_k->k;
    top_k->worst = top_k->list[kth];
    /* Every key that rounds to the k-th key is within 2^-24 of it, relatively. */
    top_k->cutoff = top_k->worst.key + fabs(top_k->worst.key) * 0x1p-23;
}

void vs_top_k_sort(vs_top_k *top_k)
{
    if (top_k->count > top_k->k)
        vs_top_k_prune(top_k);
    if (is_sorted(top_k->list, top_k->count) || sort_short(top_k->list, top_k->count) ||
        sort_long(top_k->list, top_k->count))
        return;
    /* The longer side of each partition goes on the stack and the shorter is sorted first, so the
     * stack is at most log2(count) deep. */
    result_run waiting[32] = {{0, top_k->count}};
    uint64_t random = 0;
    for (int depth = 1; depth > 0;) {
        result_run part = waiting[--depth];
        while (part.end - part.first > SHORT_RUN) {
            result_run placed = partition(top_k->list, part, &random);
            result_run before = {part.first, placed.first}, after = {placed.end, part.end};
            bool before_waits = before.end - before.first > after.end - after.first;
            waiting[depth++] = before_waits ? before : after;
            part = before_waits ? after : before;
        }
        insert_each(top_k->list, part);
    }
}
