#version 460
/* Follows each pass of the int8 screen, and proves a query's threshold from the `need`-th highest
 * lower bound. After the sample pass, that is among its maxima. After the full pass it is among its
 * candidates, and those that reach the threshold are marked. A query whose candidates overflowed
 * becomes pending instead.
 *
 * A workgroup takes one query. With NEAREST, `need` is 1, and a thread does. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_select_args
#include "common.glsl"
#include "floats.glsl"
#include "int8.glsl"
#include "round.glsl"

uvec2 record;
Words terms;
Pairs candidates;
bool final;

uvec4 terms_of(uint row)
{
    return Quads(advance(args.int8_rows, row, 16 * quads_of(DIM))).at[0];
}

uint ordered_lower_bound(uint i)
{
    if (!final)
        return Words(candidates).at[i];
    uvec2 candidate = candidates.at[i];
    return to_ordered(
        floatBitsToUint(uintBitsToFloat(candidate.x) - uintBitsToFloat(terms_of(candidate.y).z)));
}

float threshold_for(uint ordered)
{
    float lower = uintBitsToFloat(from_ordered(max(ordered, to_ordered(floatBitsToUint(-HUGE)))));
    return threshold_below(lower, uintBitsToFloat(terms.at[WORD_MARGIN]));
}

void count_reranked(uint pairs)
{
    if (present(args.reranked) && pairs != 0 &&
        atomicAdd(Words(args.reranked).at[0], pairs) > ~pairs)
        atomicAdd(Words(args.reranked).at[1], 1);
}

/* Returns how many bounds there are to select from, or 0 if there is nothing more to do. */
uint begin(uint query, bool leads)
{
    final = present(args.pending);
    record = record_of(query);
    terms = Words(advance(record, args.query_at, 16u));
    candidates = Pairs(advance(uvec2(terms), quads_of(DIM), 16u));
    uint count = terms.at[WORD_CANDIDATES];
    if (!final)
        return count == 0 && Words(record).at[VS_WORD_BAD] == 0 ? args.capacity : 0;
    if (count > args.capacity && leads) {
        Words(record).at[VS_WORD_PENDING] = 1;
        WORD(args.pending, atomicAdd(WORD(args.pending, ROUND.queries + 1), 1)) = query;
    }
    return count > args.capacity ? 0 : count;
}

#if NEAREST

float squared_distance(uint row)
{
    Quads q = Quads(advance(record, VS_QUERY_AT, 16u));
    Quads x = Quads(advance(ROUND.stored.data, row, ROUND.stored.stride));
    vec4 sums = vec4(0);
    uint quad = 0;
    do {
        precise vec4 gaps = uintBitsToFloat(q.at[quad]) - uintBitsToFloat(x.at[quad]);
        sums = fma(gaps, gaps, sums);
    } while (++quad < DIM / 4);
    return dot(sums, vec4(1));
}

/* An exact key costs as much as 20 in float32, so those first rule out all the marked candidates
 * that they can. Each gets minus its distance in place of its upper bound. Returns the new
 * threshold. */
float tighten(uvec4 marks)
{
    float least = HUGE;
    do {
        uint i = first_mark(marks), row = candidates.at[i].y;
        if (terms_of(row).x != 0) {
            float sum = squared_distance(row);
            least = min(least, sum);
            candidates.at[i].x = floatBitsToUint(-sum);
        }
        marks &= ~bit_of_mark(i);
    } while (marks != uvec4(0));
    return -least * (1 + 4 * rounding_of(DIM)) - 4 * TINY;
}

uvec4 marks_from(uint first, uint count, float threshold)
{
    uvec4 marks = uvec4(0);
    for (uint i = first; i < min(first + VS_TILE_ROWS, count); i++)
        marks |= uintBitsToFloat(candidates.at[i].x) >= threshold ? bit_of_mark(i) : uvec4(0);
    return marks;
}

uint count_of(uvec4 marks)
{
    ivec4 counts = bitCount(marks);
    return counts.x + counts.y + counts.z + counts.w;
}

void main()
{
    uint query = gl_GlobalInvocationID.x, best = 0;
    uint count = query < ROUND.queries ? begin(query, true) : 0;
    if (count == 0)
        return;
    for (uint i = 0; i < count; i++)
        best = max(best, ordered_lower_bound(i));
    float threshold = threshold_for(best);
    terms.at[WORD_THRESHOLD] = floatBitsToUint(threshold);
    if (!final)
        return;
    bool aligned = (DIM * 4 | ROUND.stored.data.x | ROUND.stored.stride.x) % 16 == 0;
    for (uint first = 0; first < count; first += VS_TILE_ROWS) {
        uvec4 marks = marks_from(first, count, threshold);
        if (first == 0 && ROUND.metric == L2 && aligned && count_of(marks) > 1)
            marks &= marks_from(0, count, tighten(marks));
        QUAD(record, ROUND.marks_at + first / VS_TILE_ROWS) = marks;
        count_reranked(count_of(marks));
    }
    Words(record).at[VS_WORD_MARKED] = 1;
}

#else

uint me = gl_LocalInvocationID.x;

/* How many values have each next byte, and then each high half of that byte. */
shared uint counts[256 + 16];

/* Of the 16 counts from `first` on, finds the one that has the value of this rank from the top. The
 * rank becomes that within it. */
uint find_digit(uint first, inout uint rank)
{
    uint digit = 15;
    [[unroll]] for (uint i = 15; i > 0; i--) {
        uint count = counts[first + i];
        bool lower = digit == i && count < rank;
        rank -= lower ? count : 0;
        digit -= uint(lower);
    }
    return digit;
}

/* The `need`-th highest bound, rounded down to 24 bits, by radix selection. */
uint select_bound(uint count)
{
    uint found = 0, rank = args.need, shift = 24;
    do {
        barrier();
        for (uint i = me; i < counts.length(); i += THREADS)
            counts[i] = 0;
        barrier();
        for (uint i = me; i < count; i += THREADS) {
            uint bits = ordered_lower_bound(i) >> shift;
            if (bits >> 8 == found) {
                atomicAdd(counts[bits % 256], 1);
                atomicAdd(counts[256 + bits % 256 / 16], 1);
            }
        }
        barrier();
        uint high = find_digit(256, rank);
        found = found << 8 | high << 4 | find_digit(16 * high, rank);
    } while ((shift -= 8) != 0);
    return found << 8;
}

void main()
{
    uint count = begin(gl_WorkGroupID.x, me == 0), marked = 0;
    if (count == 0)
        return;
    float threshold = threshold_for(select_bound(count));
    if (me == 0)
        terms.at[WORD_THRESHOLD] = floatBitsToUint(threshold);
    if (!final)
        return;
    for (uint i = me; i < count; i += THREADS) {
        if (uintBitsToFloat(candidates.at[i].x) >= threshold) {
            atomicOr(Words(record).at[4 * ROUND.marks_at + i / 32], 1u << i % 32);
            marked++;
        }
    }
    count_reranked(marked);
    if (me == 0)
        Words(record).at[VS_WORD_MARKED] = 1;
}

#endif
