/* The register layout of the tensor cores' results, and the matrix instructions of compute
 * capability 7.5 and later.
 *
 * A warp holds M x N accumulator fragments, each of 16 queries x 8 rows. In fragment [m][n], lane l
 * has query 16m + l / 4 in elements 0 and 1, and the query 8 after it in elements 2 and 3. Its two
 * rows are 8n + 2(l % 4) and the next. Three terms name the parts of what one lane holds:
 *
 *     line j    its scores for query l / 4 + 8j
 *     span      4 adjacent fragments, which cover 32 rows
 *     group     its 8 scores in one line and one span */
#pragma once

#include "common.cuh"

template <int M, int N> using Fragments = float[M][N][4];

/* Score i of a group. */
template <int M, int N> INLINE float score(const Fragments<M, N> &scores, int line, int span, int i)
{
    return scores[line / 2][4 * span + i / 2][line % 2 * 2 + i % 2];
}

/* The row of score i, counted from the group's first. */
INLINE int row_in_group(int i)
{
    return i / 2 * 8 + i % 2;
}

/* The first row of this lane's groups in a span. */
INLINE int group_start(int span)
{
    return 32 * span + lane_id() % 4 * 2;
}

template <int M, int N> INLINE float maximum(const Fragments<M, N> &scores, int line, int span)
{
    float best = score(scores, line, span, 0);
#pragma unroll
    for (int i = 1; i < 8; i++)
        best = fmaxf(best, score(scores, line, span, i));
    return best;
}

template <int M, int N> INLINE int highest_bits(const Fragments<M, N> &scores, int line, int span)
{
    auto bits = [&](int i) { return __float_as_int(score(scores, line, span, i)); };
    int best = max(bits(0), bits(1));
#pragma unroll
    for (int i = 2; i < 8; i += 2)
        best = __vimax3_s32(best, bits(i), bits(i + 1));
    return best;
}

/* The highest score of a group among the rows that pass a filter, or -infinity. row(i) is the row
 * of score i. Scores are tried from the highest down, so a filter that passes most rows costs one
 * test for the group. Padding scores -infinity or NaN, and so is never tested. */
template <int M, int N, class RowOf>
INLINE float passing_maximum(const Fragments<M, N> &scores, int line, int span,
                             const vs_query_filter &filter, RowOf row)
{
    for (unsigned refused = 0;;) {
        float best = -CUDART_INF_F;
        int which = -1;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (!(refused >> i & 1) && score(scores, line, span, i) > best) {
                best = score(scores, line, span, i);
                which = i;
            }
        }
        if (which < 0 || passes(filter, row(which)))
            return best;
        refused |= 1u << which;
    }
}

/* bias(n) gives the biases of this lane's two rows in fragments [*][n]. */
template <int M, int N, class Bias> INLINE void add_biases(Fragments<M, N> &scores, Bias bias)
{
#pragma unroll
    for (int n = 0; n < N; n++) {
        float2 pair = bias(n);
#pragma unroll
        for (int i = 0; i < 4 * M; i++)
            scores[i / 4][n][i % 4] += i % 2 ? pair.y : pair.x;
    }
}

/* Products of int8 vectors are summed as integers, in the same registers. */
INLINE int &as_integer(float &sum)
{
    return reinterpret_cast<int &>(sum);
}

/* add_biases for such sums. query(line) is a query's step, and steps(n) gives the rows'. */
template <int M, int N, class Query, class Steps, class Bias>
INLINE void scale_and_add_biases(Fragments<M, N> &scores, Query query, Steps steps, Bias bias)
{
#pragma unroll
    for (int n = 0; n < N; n++) {
        float2 step = steps(n), pair = bias(n);
#pragma unroll
        for (int i = 0; i < 4 * M; i++) {
            float &sum = scores[i / 4][n][i % 4];
            float product = (float)__float_as_int(sum) * (i % 2 ? step.y : step.x);
            sum = fmaf(product, query(i / 2), i % 2 ? pair.y : pair.x);
        }
    }
}

/* Loads 16 vectors x 2 chunks as four 8 x 8 matrices: both halves of the first chunk, and then of
 * the second. Lane l passes the shared address of chunk l / 16 of vector l % 16. */
INLINE uint4 load_matrices(unsigned address)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
    return m;
}

/* Accumulates the products of 16 queries x 8 rows over 16 dimensions. */
INLINE void multiply_fragment(float (&s)[4], uint4 queries, unsigned rows_low, unsigned rows_high)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
        : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(rows_low),
          "r"(rows_high));
#else
#pragma unroll
    for (int high = 0; high < 2; high++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
            "{%0, %1, %2, %3};"
            : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
            : "r"(high ? queries.z : queries.x), "r"(high ? queries.w : queries.y),
              "r"(high ? rows_high : rows_low));
#endif
}

/* The same for two chunks of either type. */
template <bool INT8>
INLINE void multiply_chunks(float (&s)[4], uint4 queries, unsigned rows_low, unsigned rows_high)
{
    if constexpr (!INT8)
        return multiply_fragment(s, queries, rows_low, rows_high);
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(as_integer(s[0])), "+r"(as_integer(s[1])), "+r"(as_integer(s[2])),
          "+r"(as_integer(s[3]))
        : "r"(queries.x), "r"(queries.y), "r"(queries.z), "r"(queries.w), "r"(rows_low),
          "r"(rows_high));
#else
    unsigned parts[4] = {queries.x, queries.y, queries.z, queries.w};
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(as_integer(s[i % 2 * 2])), "+r"(as_integer(s[i % 2 * 2 + 1]))
            : "r"(parts[i]), "r"(i / 2 ? rows_high : rows_low));
#endif
}

/* For wgmma's operand lists: fragments n to n + 15 of `s`, each sum as AS gives it. */
#define AS_FLOAT(sum) "+f"(sum)
#define AS_INTEGER(sum) "+r"(as_integer(sum))
#define FRAGMENT(AS, n) AS(s[0][n][0]), AS(s[0][n][1]), AS(s[0][n][2]), AS(s[0][n][3])
#define FOUR_FRAGMENTS(AS, n)                                                                      \
    FRAGMENT(AS, n), FRAGMENT(AS, (n) + 1), FRAGMENT(AS, (n) + 2), FRAGMENT(AS, (n) + 3)
#define SIXTEEN_FRAGMENTS(AS, n)                                                                   \
    FOUR_FRAGMENTS(AS, n), FOUR_FRAGMENTS(AS, (n) + 4), FOUR_FRAGMENTS(AS, (n) + 8),               \
        FOUR_FRAGMENTS(AS, (n) + 12)
#define FIRST_64_OPERANDS                                                                          \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, "                                                                                        \
    "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, "   \
    "%39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, "   \
    "%57, %58, %59, %60, %61, %62, %63"
