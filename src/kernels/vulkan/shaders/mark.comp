#version 460
/* Multiplies a tile of rows by blocks of queries in float32, and marks each pair that the error
 * bound cannot rule out. docs/vulkan.md derives the bound.
 *
 * The threads are a grid, 16 across the rows by 8 down the queries, and each sums 8 rows by EACH
 * queries. Two threads load each vector, four dimensions apiece in a step, into one of two stages of
 * shared memory. Afterwards thread t works out the terms of row slot t and query slot t.
 *
 * ALIGNED rows are float32 in whole, aligned quads. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_mark_args
#include "common.glsl"
#include "round.glsl"
#include "entry.glsl"

const uint ROWS = VS_TILE_ROWS, QUERIES = 8 * EACH;
const uint QUERY_LOADS = (QUERIES + 63) / 64;
const uint STAGE = 2 * (ROWS + QUERIES);

/* The stages, and when they are done with, these. */
const uint SQUARES = 0, ROW_TERMS = THREADS, QUERY_TERMS = 2 * THREADS, MAXIMA = 3 * THREADS;
shared vec4 space[2 * STAGE];

const float TINY = exp2(-100.0), HUGE = exp2(124.0);

/* A vector is tame where the bound holds. A wild one is always marked, and an absent one never. */
const float ABSENT = 0, TAME = 1, WILD = 2;

uint me = gl_LocalInvocationID.x;
uint across = me % 8 + me / 64 * 8, down = me / 8 % 8;

Tile tile;
uint first_visit, visit_count;
float sums[EACH][8];

/* Slots are dealt so that a thread's rows are 8 neighbours, and its marks one byte. */
uint member_in(uint slot)
{
    return slot % 16 * 8 + slot / 16;
}

uint query_in(uint visit)
{
    visit = min(visit, visit_count - 1);
    return present(args.visits) ? WORD(args.visits, first_visit + visit) / args.probes : visit;
}

vec4 load_row(uvec2 row, uint col)
{
#if ALIGNED
    return uintBitsToFloat(col < DIM ? Quads(row).at[col / 4] : uvec4(0));
#else
    return uintBitsToFloat(load_values(row, centroid_of(tile), col));
#endif
}

void multiply_stage(uint stage)
{
    [[unroll]] for (uint part = 0; part < 2; part++) {
        vec4 x[8];
        [[unroll]] for (uint j = 0; j < 8; j++)
            x[j] = space[stage + (across ^ 4 * part) + (part * ROWS + 16 * j)];
        [[unroll]] for (uint i = 0; i < EACH; i++) {
            vec4 q = space[stage + (down ^ 4 * part) + (2 * ROWS + part * QUERIES + 8 * i)];
            [[unroll]] for (uint c = 0; c < 4; c++) {
                [[unroll]] for (uint j = 0; j < 8; j++)
                    sums[i][j] = fma(q[c], x[j][c], sums[i][j]);
            }
        }
    }
}

/* Returns this thread's share of the squared lengths of the two rows and queries that it loads. */
vec4 multiply_block(uint block)
{
    uint part = me % 2, slot = me / 2, col = 4 * part;
    uint swizzled = slot ^ 4 * part; /* The two parts of a vector go to different banks. */
    uvec2 centre_row = stored_row(row_of(tile, 0)), rows[2], queries[QUERY_LOADS];
    [[unroll]] for (uint i = 0; i < 2; i++)
        rows[i] = stored_row(row_of(tile, min(member_in(slot + 64 * i), tile.count - 1)));
    [[unroll]] for (uint i = 0; i < QUERY_LOADS; i++)
        queries[i] = record_of(query_in(block + slot + 64 * i));
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        [[unroll]] for (uint j = 0; j < 8; j++)
            sums[i][j] = 0;
    }

    vec4 centre, x[2], q[QUERY_LOADS], squares = vec4(0);
#define FETCH()                                                                                    \
    centre = args.centred != 0 ? load_row(centre_row, col) : vec4(0);                              \
    [[unroll]] for (uint i = 0; i < 2; i++)                                                        \
        x[i] = load_row(rows[i], col);                                                             \
    [[unroll]] for (uint i = 0; i < QUERY_LOADS; i++)                                              \
        q[i] = uintBitsToFloat(Quads(queries[i]).at[VS_QUERY_AT + col / 4]);

    FETCH()
    uint stage = 0, left = (DIM + VS_STEP_COLS - 1) / VS_STEP_COLS;
    do {
        [[unroll]] for (uint i = 0; i < 2; i++) {
            precise vec4 moved = x[i] - centre;
            squares[i] += dot(moved, moved);
            space[stage + part * ROWS + swizzled + 64 * i] = moved;
        }
        [[unroll]] for (uint i = 0; i < QUERY_LOADS; i++) {
            precise vec4 moved = q[i] - centre;
            squares[2 + i] += dot(moved, moved);
            if (QUERIES >= 64 || slot < QUERIES)
                space[stage + 2 * ROWS + part * QUERIES + swizzled + 64 * i] = moved;
        }
        barrier();
        col += VS_STEP_COLS;
        if (--left != 0) {
            FETCH()
        }
        multiply_stage(stage);
        stage = STAGE - stage;
    } while (left != 0);
    return squares;
}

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
    uint member = member_in(me);
    if (member >= tile.count || !is_in_set(args.allowed, row_of(tile, member)))
        return vec4(0, 0, 0, ABSENT);
    float error = error_bound(), length = sqrt(square + TINY);
    return vec4(BATCH.metric == L2   ? vec3(2, -square * (1 - error), -square * (1 + error))
                : BATCH.metric == IP ? vec3(1, length, -length)
                                     : vec3(1 / length, 1, -1),
                kind_of(square));
}

/* The ordered form of a key that no result is worse than. */
uint limit_of(uvec2 record, uint bar)
{
    uvec4 worst = load_entry(record, args.worst_at);
    return min(to_ordered(double_to_float(from_ordered(worst.zw))), ~bar);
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
            float weight = space[QUERY_TERMS + down + 8 * (i + c)].x;
            [[unroll]] for (uint j = 0; j < 8; j++) {
                float low = fma(sums[i + c][j], rows[j].x, rows[j].z * weight);
                best[c] = rows[j].w == TAME ? max(best[c], low) : best[c];
            }
        }
        space[MAXIMA + (2 * i + down) * 16 + across] = best;
    }
}

/* The limit that this tile alone sets for query slot `me`, from the maximum of rank `seed_rank`. */
uint seeded_limit(float square)
{
    uint first = MAXIMA + (me / 32 * 8 + me % 8) * 16, component = me / 8 % 4;
    float maxima[VS_SEED_RANKS], score;
    [[unroll]] for (uint i = 0; i < VS_SEED_RANKS; i++)
        maxima[i] = space[first + i][component];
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
        vec4 query = space[QUERY_TERMS + down + 8 * i];
        uint marks = query.w == WILD ? 0xff : 0;
        [[unroll]] for (uint j = 0; j < 8; j++)
            marks |= fma(sums[i][j], rows[j].x, rows[j].y * query.x) >= query.y ? 1u << j : 0;
        marks = marks & tame | wild;
        if (marks != 0 && query.w != ABSENT) {
            Words record = Words(record_of(uint(query.z)));
            uint word = 4 * (BATCH.marks_at + gl_WorkGroupID.y) + across / 4;
            atomicOr(record.at[word], marks << across % 4 * 8);
            record.at[VS_WORD_MARKED] = 1;
        }
    }
}

void mark_block(uint block)
{
    vec4 shares = multiply_block(block);
    barrier();
    space[SQUARES + me] = shares;
    barrier();
    vec4 both = space[SQUARES + me % 64 * 2] + space[SQUARES + me % 64 * 2 + 1];
    vec2 squares = me < 64 ? both.xz : both.yw;
    space[ROW_TERMS + me] = row_terms(squares.x);

    /* A query's terms are (weight, threshold, number, kind). */
    uint query = query_in(block + me), limit = NONE;
    uvec2 record = record_of(query);
    float weight = BATCH.metric == L2 ? 1 : error_bound() * sqrt(squares.y + TINY);
    vec4 terms = vec4(weight, 0, query, ABSENT);
    if (me < QUERIES && block + me < visit_count) {
        uvec4 header = Quads(record).at[0];
        limit = limit_of(record, header[VS_WORD_BAR]);
        terms.w = header[VS_WORD_BAD] != 0 ? ABSENT : kind_of(squares.y);
    }
    if (args.seed_rank != 0) {
        space[QUERY_TERMS + me] = terms;
        barrier();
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
    write_marks();
    barrier();
}

void main()
{
    tile = tile_of(gl_WorkGroupID.y);
    first_visit = 0;
    visit_count = BATCH.queries;
    if (present(args.visits) && tile.count != 0) {
        uvec2 offsets = advance(args.visits, BATCH.queries * args.probes, 4u);
        first_visit = WORD(offsets, tile.list);
        visit_count = WORD(offsets, tile.list + 1) - first_visit;
    }
    uint block = gl_WorkGroupID.x * QUERIES;
    if (tile.count == 0 || block >= visit_count)
        return;
    do {
        mark_block(block);
        block += gl_NumWorkGroups.x * QUERIES;
    } while (block < visit_count);
}
