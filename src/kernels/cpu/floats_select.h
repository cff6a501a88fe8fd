/* The `estimate`, `estimate_rows`, `find_floor` and `compact` kernels, which select the rows to
 * score exactly, and `exact_f64` and `all_finite`. level.h specifies them. Each SIMD level includes
 * this file, and so compiles them for its own vector width. */
#ifndef VS_KERNELS_CPU_FLOATS_SELECT_H
#define VS_KERNELS_CPU_FLOATS_SELECT_H

#include <float.h>

#include "kernels/cpu/exact.h"
#include "kernels/cpu/floats.h"

TARGET static double exact_f64(voisin_metric metric, const double *query, const void *row, bool f64,
                               int64_t dim)
{
    return f64 ? VS_BY_METRIC(vs_exact_long, metric, vs_doubles(query), vs_doubles(row), dim)
               : VS_BY_METRIC(vs_exact_long, metric, vs_doubles(query), vs_floats(row), dim);
}

TARGET static bool all_finite(const float *values, int64_t count)
{
    return vs_check_finite(values, count);
}

TARGET VS_INLINE void add_terms(bool l2, floats query, floats row, floats *sum, floats *square)
{
    *sum += l2 ? (query - row) * (query - row) : query * row;
    *square += row * row;
}

/* The last load ends at the end of the row. Where it overlaps the load before, it is zeroed. */
TARGET VS_INLINE void estimate_as(bool l2, int64_t dim, vs_estimate *pair)
{
    const float *query = pair->query, *row = pair->row;
    floats sums[4] = {0}, lengths[4] = {0};
    int64_t j = 0, last = dim - LANES;
    for (; j + (int64_t)3 * LANES <= last; j += (int64_t)4 * LANES) {
        VS_UNROLL
        for (int64_t i = 0; i < 4; i++)
            add_terms(l2, load(query + j + i * LANES), load(row + j + i * LANES), &sums[i],
                      &lengths[i]);
    }
    for (; j <= last; j += LANES)
        add_terms(l2, load(query + j), load(row + j), &sums[0], &lengths[0]);
    if (j < dim)
        add_terms(l2, keep_last(load(query + last), (int)(dim - j)),
                  keep_last(load(row + last), (int)(dim - j)), &sums[1], &lengths[1]);
    pair->sum = fold_floats((sums[0] + sums[1]) + (sums[2] + sums[3]));
    pair->square = l2 ? 0 : fold_floats((lengths[0] + lengths[1]) + (lengths[2] + lengths[3]));
}

TARGET static void estimate(bool l2, int64_t dim, int count, vs_estimate *pairs)
{
    for (int i = 0; l2 && i < count; i++)
        estimate_as(true, dim, &pairs[i]);
    for (int i = 0; !l2 && i < count; i++)
        estimate_as(false, dim, &pairs[i]);
}

/* The totals of four vectors. */
TARGET VS_INLINE quad fold_four(const floats all[4])
{
    quad parts[4];
    VS_UNROLL
    for (int i = 0; i < 4; i++)
        parts[i] = fold_steps(all[i]);
    transpose_quads(parts);
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

/* Each lane sums at most an eighth of the row's terms. */
TARGET VS_INLINE void sum_row(bool l2, const float *query, const float *row, int64_t dim,
                              floats *sum, floats *length)
{
    floats sums[2] = {0}, lengths[2] = {0};
    int64_t j = 0;
    for (; j + 2 * (int64_t)LANES <= dim; j += 2 * (int64_t)LANES) {
        VS_UNROLL
        for (int64_t i = 0; i < 2; i++)
            add_terms(l2, load(query + j + i * LANES), load(row + j + i * LANES), &sums[i],
                      &lengths[i]);
    }
    for (; j < dim; j += LANES) {
        int64_t at = VS_MIN(j, dim - LANES);
        int fresh = (int)(LANES - (j - at));
        add_terms(l2, keep_last(load(query + at), fresh), keep_last(load(row + at), fresh),
                  &sums[0], &lengths[0]);
    }
    *sum = sums[0] + sums[1];
    *length = lengths[0] + lengths[1];
}

/* Folds four rows' sums at a time, and repeats the last row to fill up. The rows are read one after
 * another, which the hardware prefetcher needs. */
TARGET VS_INLINE void estimate_rows_as(bool l2, vs_estimates *task)
{
    const vs_estimates own = *task;
    quad least = INFINITY - (quad){0}, shortest = least, minus_longest = least, flaws = {0};
    for (int first = 0; first < own.count; first += 4) {
        floats sums[4], lengths[4];
        VS_UNROLL
        for (int i = 0; i < 4; i++) {
            const char *row = own.rows + (size_t)VS_MIN(first + i, own.count - 1) * own.stride;
            sum_row(l2, own.query, (const float *)row, own.dim, &sums[i], &lengths[i]);
        }
        quad sum = fold_four(sums), square = fold_four(lengths);
        memcpy(own.sums + first, &sum, sizeof sum);
        if (!l2)
            memcpy(own.squares + first, &square, sizeof square);
        least = lower_quad(l2 ? sum : -sum, least);
        shortest = lower_quad(square, shortest);
        minus_longest = lower_quad(-square, minus_longest);
        flaws += sum * 0;
    }
    task->best = (l2 ? 1.0f : -1.0f) * lowest_in_quad(least) +
                 ((flaws[0] + flaws[1]) + (flaws[2] + flaws[3]));
    task->least_square = l2 ? 0 : lowest_in_quad(shortest);
    task->most_square = l2 ? 0 : -lowest_in_quad(minus_longest);
}

TARGET static void estimate_rows(vs_estimates *task)
{
    if (task->l2)
        estimate_rows_as(true, task);
    else
        estimate_rows_as(false, task);
}

/* find_floor splits the values into GROUPS_PER_VALUE groups for each wanted value, so that a group
 * seldom holds two of the highest, and then bisects on the groups' maxima. Value i is in group i %
 * groups, so the maxima are taken between whole vectors. */
#define GROUPS_PER_VALUE 4
#define BISECTIONS 24

/* The nearest value to `limit` among those that reach it, or among those that do not. */
TARGET VS_INLINE float nearest_to(float limit, bool reaching, const float *values, int count)
{
    float sign = reaching ? -1 : 1;
    floats none = -INFINITY - (floats){0}, most = none;
    for (int i = 0; i < count; i += LANES) {
        floats value = load(values + i);
        words counts = reaching ? value >= limit : value < limit;
        most = higher(most, (floats)(((words)(sign * value) & counts) | ((words)none & ~counts)));
    }
    return sign * highest(most);
}

TARGET static float find_floor(const float *values, int count, int wanted, float *peaks)
{
    enum {
        RUN = VS_COMPACT_STEP / LANES
    };
    int groups =
        VS_MIN((wanted * GROUPS_PER_VALUE + VS_COMPACT_STEP - 1) & -VS_COMPACT_STEP, count);
    floats top = load(values), bottom = {0}; /* `bottom` is minus the lowest finite maximum. */
    for (int first = 0; first < groups; first += VS_COMPACT_STEP) {
        floats most[RUN];
        VS_UNROLL
        for (int64_t i = 0; i < RUN; i++)
            most[i] = load(values + first + i * LANES);
        for (int at = first + groups; at < count; at += groups) {
            VS_UNROLL
            for (int64_t i = 0; i < RUN; i++)
                most[i] = higher(most[i], load(values + at + i * LANES));
        }
        VS_UNROLL
        for (int64_t i = 0; i < RUN; i++) {
            store(peaks + first + i * LANES, most[i]);
            top = higher(top, most[i]);
            bottom = higher(bottom, (floats)((words)-most[i] & (most[i] >= -FLT_MAX)));
        }
    }
    float high = highest(top), low = -highest(bottom);
    if (wanted == 1)
        return high;
    int above_low = -1, above_high = -1;
    for (int turn = 0; turn < BISECTIONS && low < high; turn++) {
        float middle = low / 2 + high / 2;
        int above = 0;
        for (int i = 0; i < groups; i++)
            above += peaks[i] >= middle;
        if (above >= wanted && above <= wanted + wanted / 8)
            return middle;
        /* If values tie, no count may suit, and halving would only creep up on them. */
        if (above == above_low || above == above_high)
            middle = nearest_to(middle, above >= wanted, peaks, groups);
        low = above >= wanted ? middle : low;
        high = above >= wanted ? high : middle;
        above_low = above >= wanted ? above : above_low;
        above_high = above >= wanted ? above_high : above;
    }
    return low;
}

TARGET static int compact(const float *values, int count, float floor, uint16_t *positions)
{
    int found = 0;
    for (int first = 0; first < count; first += VS_COMPACT_STEP) {
        floats most = load(values + first);
        VS_UNROLL
        for (int at = LANES; at < VS_COMPACT_STEP; at += LANES)
            most = higher(most, load(values + first + at));
        if (!at_least(most, floor))
            continue;
        uint64_t kept = 0;
        VS_UNROLL
        for (int at = 0; at < VS_COMPACT_STEP; at += LANES)
            kept |= (uint64_t)at_least(load(values + first + at), floor) << at;
        for (; kept; kept &= kept - 1)
            positions[found++] = (uint16_t)(first + __builtin_ctzll(kept));
    }
    return found;
}

#endif
