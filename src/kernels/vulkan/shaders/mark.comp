#version 460
/* Vulkan's screen. It multiplies a tile of rows by blocks of queries in float32, and marks each
 * pair that the error bound cannot rule out. docs/internals/bounds.md derives the bound.
 *
 * A workgroup takes one tile. product.glsl says which pairs each thread owns. After the
 * multiplication, thread t computes the bound's terms for row t and for query t, and publishes them
 * in shared memory. Each thread then tests its own pairs.
 *
 * GAPS is for l2 queries that the int8 screen could not serve. It takes twice the arithmetic, but
 * its error is relative to the distance, so it separates the rows of any cluster.
 *
 * With GATHER, a workgroup takes one set of those queries and one span of tiles. It multiplies only
 * the rows that the set reaches, a tile's worth at a time, and clears their bitmap. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_mark_args
#include "common.glsl"
#include "row.glsl"
#include "entry.glsl"
#include "product.glsl"

/* Offsets into shared memory after the multiplication, which then needs only the first THREADS
 * quads. */
const uint ROW_TERMS = THREADS, QUERY_TERMS = 2 * THREADS, MAXIMA = 3 * THREADS;

const float TINY = exp2(-100.0), HUGE = exp2(124.0);

/* The kinds of vector. The bound holds for a BOUNDED one. An UNBOUNDED one is too long or too short
 * for it, and is always marked. An ABSENT one is never marked. */
const float ABSENT = 0, BOUNDED = 1, UNBOUNDED = 2;

float error_bound()
{
    return float(DIM + 16) * (1.03 * exp2(-22.0));
}

/* Compares bits, because a compiler may assume that no float is infinite. */
float kind_of(float square)
{
    uint bits = floatBitsToUint(square);
    bool too_short = ROUND.metric == COSINE && bits < floatBitsToUint(exp2(-70.0));
    return too_short || bits > floatBitsToUint(exp2(120.0)) ? UNBOUNDED : BOUNDED;
}

/* A row's terms: (scale, high bias, low bias, kind). The upper bound on a pair's score is its sum *
 * scale + the query's weight * the high bias. The lower bound uses the low bias. */
vec4 row_terms(float square)
{
    if (me >= tile.count || !is_in_set(args.allowed, row_at(me)))
        return vec4(0, 0, 0, ABSENT);
    float error = error_bound(), norm = sqrt(square + TINY);
#if GAPS
    return vec4(error - 1, 0, 0, kind_of(square));
#endif
    return vec4(ROUND.metric == L2   ? vec3(2, -square * (1 - error), -square * (1 + error))
                : ROUND.metric == IP ? vec3(1, norm, -norm)
                                     : vec3(1 / norm, 1, -1),
                kind_of(square));
}

/* A query's cutoff, as an ordered float32: a key that none of its results can be worse than. */
uint cutoff_of(uvec2 record)
{
    uvec4 worst = load_entry(record, args.worst_at);
    return min(to_ordered(double_to_float(from_ordered(worst.zw))),
               ~Words(record).at[VS_WORD_CUTOFF]);
}

/* If a pair's upper bound is below this threshold, its key is certainly above the cutoff. */
float threshold_of(uint ordered_cutoff, float square)
{
    uint most = floatBitsToUint(ROUND.metric == COSINE ? 2.0 : HUGE);
    uint bits = from_ordered(clamp(ordered_cutoff, to_ordered(most | SIGN), to_ordered(most)));
    float cutoff = uintBitsToFloat(bits);
    cutoff += abs(cutoff) * exp2(-20.0) + TINY;
#if GAPS
    return -cutoff;
#endif
    return ROUND.metric == L2   ? square * (1 - error_bound()) - cutoff
           : ROUND.metric == IP ? -cutoff
                                : -cutoff * sqrt(square + TINY);
}

/* For each of its queries, a thread publishes the highest lower bound among its 8 rows. */
void publish_maxima()
{
    vec4 rows[8];
    [[unroll]] for (uint j = 0; j < 8; j++)
        rows[j] = shared_quads[ROW_TERMS + across + 16 * j];
    [[unroll]] for (uint i = 0; i < EACH; i += 4) {
        vec4 best = vec4(-HUGE);
        [[unroll]] for (uint c = 0; c < 4; c++) {
            float weight = shared_quads[QUERY_TERMS + down * EACH + i + c].x;
            [[unroll]] for (uint j = 0; j < 8; j++) {
                float low = fma(sums[i + c][j], rows[j].x, rows[j].z * weight);
                best[c] = rows[j].w == BOUNDED ? max(best[c], low) : best[c];
            }
        }
        shared_quads[MAXIMA + (down * EACH + i) * 4 + across] = best;
    }
}

/* The cutoff that this tile alone proves for query `me`, from the `cutoff_rank`-th highest of its
 * maxima. */
uint tile_cutoff(float square)
{
    float maxima[VS_TILE_CUTOFF_K], score;
    [[unroll]] for (uint i = 0; i < VS_TILE_CUTOFF_K; i++)
        maxima[i] = i * 8 < tile.count ? shared_quads[MAXIMA + me / 4 * 16 + i][me % 4] : -HUGE;
    uint rank = 0;
    do {
        /* One pass of a bubble sort removes the highest. */
        score = maxima[0];
        [[unroll]] for (uint i = 1; i < VS_TILE_CUTOFF_K; i++) {
            maxima[i - 1] = min(score, maxima[i]);
            score = max(score, maxima[i]);
        }
        maxima[VS_TILE_CUTOFF_K - 1] = -HUGE;
    } while (++rank < args.cutoff_rank);

    float key = ROUND.metric == L2   ? square * (1 + error_bound()) - score
                : ROUND.metric == IP ? -score
                                     : -score / sqrt(square + TINY);
#if GAPS
    key = -score * (1 + 3 * error_bound());
#endif
    return score == -HUGE ? NONE : to_ordered(floatBitsToUint(key + TINY));
}

void write_marks()
{
    vec2 rows[8];
    uint bounded = 0, unbounded = 0;
    [[unroll]] for (uint j = 0; j < 8; j++) {
        vec4 terms = shared_quads[ROW_TERMS + across + 16 * j];
        rows[j] = terms.xy;
        bounded |= terms.w == BOUNDED ? 1u << j : 0;
        unbounded |= terms.w == UNBOUNDED ? 1u << j : 0;
    }
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        vec4 query = shared_quads[QUERY_TERMS + down * EACH + i];
        uint marks = query.w == UNBOUNDED ? 0xff : 0;
        [[unroll]] for (uint j = 0; j < 8; j++)
            marks |= fma(sums[i][j], rows[j].x, rows[j].y * query.x) >= query.y ? 1u << j : 0;
        marks = (marks & bounded) | unbounded;
        if (marks != 0 && query.w != ABSENT) {
            Words record = Words(record_of(uint(query.z)));
#if GATHER
            uint first_word = 4 * (ROUND.marks_at + gl_WorkGroupID.y * VS_SPAN_TILES);
            do {
                uint place = gathered[8 * across + findLSB(marks)].y;
                atomicOr(record.at[first_word + place / 32], 1u << place % 32);
            } while ((marks &= marks - 1) != 0);
#else
            uint word = 4 * (ROUND.marks_at + gl_WorkGroupID.y) + across / 4;
            atomicOr(record.at[word], marks << (across % 4 * 8));
#endif
            record.at[VS_WORD_MARKED] = 1;
        }
    }
}

bool is_pending(uint query)
{
    return !present(args.pending) || Words(record_of(query)).at[VS_WORD_PENDING] != 0;
}

/* A flat index's visits list only the pending queries, but those of IVF lists have all. */
bool block_has_pending()
{
    if (!present(args.pending) || !present(ROUND.segment))
        return true;
    if (me == 0)
        shared_quads[0].x = 0;
    barrier();
    if (me < query_count && is_pending(query_at(me)))
        shared_quads[0].x = 1;
    barrier();
    bool any = shared_quads[0].x != 0;
    barrier();
    return any;
}

void mark_block()
{
    vec2 squares = multiply_block();
    shared_quads[ROW_TERMS + me / 8 + me % 8 * 16] = row_terms(squares.x);

    /* A query's terms are (weight, threshold, number, kind). */
    vec4 terms = vec4(0, 0, 0, ABSENT);
    uint cutoff = NONE;
    uvec2 record;
    if (me < query_count) {
        uint query = query_at(me);
        record = record_of(query);
        cutoff = cutoff_of(record);
        terms.x = ROUND.metric == L2 ? 1 : error_bound() * sqrt(squares.y + TINY);
        terms.z = query;
        terms.w =
            Words(record).at[VS_WORD_BAD] != 0 || !is_pending(query) ? ABSENT : kind_of(squares.y);
    }
    if (args.cutoff_rank != 0) {
        shared_quads[QUERY_TERMS + me] = terms;
        barrier();
        if (has_pairs())
            publish_maxima();
        barrier();
        uint from_tile = terms.w == BOUNDED ? tile_cutoff(squares.y) : NONE;
        if (from_tile < cutoff)
            atomicMax(Words(record).at[VS_WORD_CUTOFF], ~from_tile);
        cutoff = min(cutoff, from_tile);
    }
    terms.y = threshold_of(cutoff, squares.y);
    shared_quads[QUERY_TERMS + me] = terms;
    barrier();
    if (has_pairs())
        write_marks();
    barrier();
}

#if GATHER

#include "reached.glsl"
shared uint reached_count;

/* Each thread has one word of the bitmap, and claims a range of ranks for its rows. */
void main()
{
    uint pending = Words(args.pending).at[0];
    first_query = gl_WorkGroupID.x * QUERIES;
    if (first_query >= pending)
        return;
    query_count = min(pending - first_query, QUERIES);
    Words word = Words(reached_word(gl_WorkGroupID.x, gl_WorkGroupID.y * THREADS + me));
    uint bits = word.at[0];
    word.at[0] = 0;
    if (me == 0)
        reached_count = 0;
    barrier();
    uint rank = atomicAdd(reached_count, bitCount(bits));
    barrier();
    uint count = reached_count, done = 0;
    if (count == 0)
        return;
    uint first_row = tile_of(gl_WorkGroupID.y * VS_SPAN_TILES + me / 4).first + me % 4 * 32;
    do {
        for (; bits != 0 && rank < done + ROWS; bits &= bits - 1)
            gathered[rank++ % ROWS] = uvec2(first_row, 32 * me) + findLSB(bits);
        barrier();
        tile = Tile(0, 0, min(count - done, ROWS));
        mark_block();
    } while ((done += ROWS) < count);
}

#else

void main()
{
    /* Lavapipe 26 makes a load that is the same for all threads even where none of them asks. */
    uint pending = Words(present(args.pending) ? args.pending : ROUND.records).at[0];
    if (present(args.pending) && pending == 0)
        return;
    tile = tile_of(gl_WorkGroupID.y);
    uint first = 0, end = ROUND.queries;
    if (present(args.visits)) {
        uvec2 offsets = advance(args.visits, ROUND.queries * args.probes, 4u);
        first = WORD(offsets, tile.list);
        end = WORD(offsets, tile.list + 1);
    }
    first_query = first + gl_WorkGroupID.x * QUERIES;
    if (tile.count == 0 || first_query >= end)
        return;
    do {
        query_count = min(end - first_query, QUERIES);
        if (block_has_pending())
            mark_block();
        first_query += gl_NumWorkGroups.x * QUERIES;
    } while (first_query < end);
}

#endif
