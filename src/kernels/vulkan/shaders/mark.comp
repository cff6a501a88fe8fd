#version 460
/* Multiplies a tile of rows by blocks of queries in float32, and marks each pair that the error
 * bound cannot rule out. docs/vulkan.md derives the bound.
 *
 * After the multiplication, thread t works out the terms of row t and of query t. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_mark_args
#include "common.glsl"
#include "round.glsl"
#include "entry.glsl"
#include "product.glsl"

/* Places in the shared memory, once the multiplication is done with all but its start. */
const uint ROW_TERMS = THREADS, QUERY_TERMS = 2 * THREADS, MAXIMA = 3 * THREADS;

const float TINY = exp2(-100.0), HUGE = exp2(124.0);

/* A vector is tame where the bound holds. A wild one is always marked, and an absent one never. */
const float ABSENT = 0, TAME = 1, WILD = 2;

float error_bound()
{
    return float(DIM + 16) * (1.03 * exp2(-22.0));
}

/* By the bits, because a compiler may assume that nothing is infinite. */
float kind_of(float square)
{
    uint bits = floatBitsToUint(square);
    bool too_short = BATCH.metric == COSINE && bits < floatBitsToUint(exp2(-70.0));
    return too_short || bits > floatBitsToUint(exp2(120.0)) ? WILD : TAME;
}

/* A pair's score is its sum times the row's scale, plus the query's weight times the row's high or
 * low bias. The terms are (scale, high bias, low bias, kind). */
vec4 row_terms(float square)
{
    if (me >= tile.count || !is_in_set(args.allowed, row_of(tile, me)))
        return vec4(0, 0, 0, ABSENT);
    float error = error_bound(), norm = sqrt(square + TINY);
    return vec4(BATCH.metric == L2   ? vec3(2, -square * (1 - error), -square * (1 + error))
                : BATCH.metric == IP ? vec3(1, norm, -norm)
                                     : vec3(1 / norm, 1, -1),
                kind_of(square));
}

/* The ordered form of a key that no result is worse than. */
uint limit_of(uvec2 record)
{
    uvec4 worst = load_entry(record, args.worst_at);
    return min(to_ordered(double_to_float(from_ordered(worst.zw))), ~Words(record).at[VS_WORD_BAR]);
}

/* The high score below which a row's key is surely above the limit. */
float threshold_of(uint ordered_limit, float square)
{
    uint most = floatBitsToUint(BATCH.metric == COSINE ? 2.0 : HUGE);
    uint bits = from_ordered(clamp(ordered_limit, to_ordered(most | SIGN), to_ordered(most)));
    float limit = uintBitsToFloat(bits);
    limit += abs(limit) * exp2(-20.0) + TINY;
    return BATCH.metric == L2   ? square * (1 - error_bound()) - limit
           : BATCH.metric == IP ? -limit
                                : -limit * sqrt(square + TINY);
}

/* Each thread gives each of its queries the best low score among its rows. */
void share_maxima()
{
    vec4 rows[8];
    [[unroll]] for (uint j = 0; j < 8; j++)
        rows[j] = space[ROW_TERMS + across + 16 * j];
    [[unroll]] for (uint i = 0; i < EACH; i += 4) {
        vec4 best = vec4(-HUGE);
        [[unroll]] for (uint c = 0; c < 4; c++) {
            float weight = space[QUERY_TERMS + down * EACH + i + c].x;
            [[unroll]] for (uint j = 0; j < 8; j++) {
                float low = fma(sums[i + c][j], rows[j].x, rows[j].z * weight);
                best[c] = rows[j].w == TAME ? max(best[c], low) : best[c];
            }
        }
        space[MAXIMA + (down * EACH + i) * 4 + across] = best;
    }
}

/* The limit that this tile alone sets for query `me`, from the maximum of rank `seed_rank`. */
uint seeded_limit(float square)
{
    float maxima[VS_SEED_RANKS], score;
    [[unroll]] for (uint i = 0; i < VS_SEED_RANKS; i++)
        maxima[i] = i * 8 < tile.count ? space[MAXIMA + me / 4 * 16 + i][me % 4] : -HUGE;
    uint rank = 0;
    do {
        /* One pass of a bubble sort takes the best out. */
        score = maxima[0];
        [[unroll]] for (uint i = 1; i < VS_SEED_RANKS; i++) {
            maxima[i - 1] = min(score, maxima[i]);
            score = max(score, maxima[i]);
        }
        maxima[VS_SEED_RANKS - 1] = -HUGE;
    } while (++rank < args.seed_rank);

    float key = BATCH.metric == L2   ? square * (1 + error_bound()) - score
                : BATCH.metric == IP ? -score
                                     : -score / sqrt(square + TINY);
    return score == -HUGE ? NONE : to_ordered(floatBitsToUint(key + TINY));
}

void write_marks()
{
    vec2 rows[8];
    uint tame = 0, wild = 0;
    [[unroll]] for (uint j = 0; j < 8; j++) {
        vec4 terms = space[ROW_TERMS + across + 16 * j];
        rows[j] = terms.xy;
        tame |= terms.w == TAME ? 1u << j : 0;
        wild |= terms.w == WILD ? 1u << j : 0;
    }
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        vec4 query = space[QUERY_TERMS + down * EACH + i];
        uint marks = query.w == WILD ? 0xff : 0;
        [[unroll]] for (uint j = 0; j < 8; j++)
            marks |= fma(sums[i][j], rows[j].x, rows[j].y * query.x) >= query.y ? 1u << j : 0;
        marks = (marks & tame) | wild;
        if (marks != 0 && query.w != ABSENT) {
            Words record = Words(record_of(uint(query.z)));
            uint word = 4 * (BATCH.marks_at + gl_WorkGroupID.y) + across / 4;
            atomicOr(record.at[word], marks << (across % 4 * 8));
            record.at[VS_WORD_MARKED] = 1;
        }
    }
}

void mark_block()
{
    vec2 squares = multiply_block();
    space[ROW_TERMS + me / 8 + me % 8 * 16] = row_terms(squares.x);

    /* A query's terms are (weight, threshold, number, kind). */
    vec4 terms = vec4(0, 0, 0, ABSENT);
    uint limit = NONE;
    uvec2 record;
    if (me < query_count) {
        uint query = query_at(me);
        record = record_of(query);
        limit = limit_of(record);
        terms.x = BATCH.metric == L2 ? 1 : error_bound() * sqrt(squares.y + TINY);
        terms.z = query;
        terms.w = Words(record).at[VS_WORD_BAD] != 0 ? ABSENT : kind_of(squares.y);
    }
    if (args.seed_rank != 0) {
        space[QUERY_TERMS + me] = terms;
        barrier();
        if (has_pairs())
            share_maxima();
        barrier();
        uint seeded = terms.w == TAME ? seeded_limit(squares.y) : NONE;
        if (seeded < limit)
            atomicMax(Words(record).at[VS_WORD_BAR], ~seeded);
        limit = min(limit, seeded);
    }
    terms.y = threshold_of(limit, squares.y);
    space[QUERY_TERMS + me] = terms;
    barrier();
    if (has_pairs())
        write_marks();
    barrier();
}

void main()
{
    tile = tile_of(gl_WorkGroupID.y);
    uint first = 0, end = BATCH.queries;
    if (present(args.visits)) {
        uvec2 offsets = advance(args.visits, BATCH.queries * args.probes, 4u);
        first = WORD(offsets, tile.list);
        end = WORD(offsets, tile.list + 1);
    }
    first_query = first + gl_WorkGroupID.x * QUERIES;
    if (tile.count == 0 || first_query >= end)
        return;
    do {
        query_count = min(end - first_query, QUERIES);
        mark_block();
        first_query += gl_NumWorkGroups.x * QUERIES;
    } while (first_query < end);
}
