#version 460
/* A pass of the int8 screen. A workgroup multiplies blocks of 128 queries by its tiles, half a tile
 * at a time, and each thread tests the scores of one query. With SAMPLE it raises the query's
 * maxima, each to the highest lower bound of the rows that map to it. Otherwise it lists the rows
 * whose upper bounds reach the query's threshold or, with REACH, puts them in its set's bitmap. */
#extension GL_GOOGLE_include_directive : require
#if MATRICES
#include "matrices.glsl"
#else
#extension GL_EXT_spirv_intrinsics : require
#endif
#define ARGS vs_vulkan_screen_args
#include "common.glsl"
#include "floats.glsl"
#include "hash.glsl"
#include "int8.glsl"
#include "int8_product.glsl"
#include "round.glsl"

shared uint queries[THREADS], rows[ROWS];
shared vec2 row_terms[ROWS]; /* The step, and the bias of the bound that this pass uses. */

#if REACH
#include "reached.glsl"
const uint SET_WORDS = ROWS / 32;
shared uint reached[THREADS / VS_SET_QUERIES * SET_WORDS];
#endif

const uint TOGETHER = THREADS / CHUNK; /* The vectors that the workgroup loads at once. */

uint query_count;
uvec2 own; /* The address of this thread's int8 query. */
float query_step, threshold;

uvec2 int8_query(uint query)
{
    return advance(record_of(query), args.query_at, 16u);
}

/* The row at a place in a tile, or NONE. A flat index's sample spreads rows that were added
 * together over its tiles, since they may be alike and should not share one maximum. */
uint row_at(Tile tile, uint i)
{
#if SAMPLE
    if (!present(ROUND.segment)) {
        uint run = i * ROUND.tile_total + tile.first / VS_TILE_ROWS;
        uint row = run * args.run + (draw_hash(0, run) >> 16 & (args.run - 1));
        return row < ROUND.rows ? row : NONE;
    }
#endif
    return i < tile.count ? row_of(tile, i) : NONE;
}

uvec2 int8_row(uint row)
{
    return advance(ROUND.stored.data, row, ROUND.stored.stride.x);
}

/* The vectors that are absent keep whatever was in shared memory. */
void multiply(Tile tile, uint first, bool holds_queries)
{
    uint pieces = (quads_of(DIM) - 1) * (16 / PIECE_BYTES), piece = me % CHUNK, done = 0;
    uint numbers[ROWS / TOGETHER], row = me < ROWS ? row_at(tile, first + me) : NONE;
    [[unroll]] for (uint i = 0; i < ROWS / TOGETHER; i++)
        numbers[i] = row_at(tile, first + i * TOGETHER + me / CHUNK);
    vec4 terms = vec4(0);
    bool allowed = false;
    if (row != NONE) {
        terms = uintBitsToFloat(Quads(int8_row(row)).at[0]);
        allowed = is_in_set(args.allowed, row);
    }
    clear_sums();
    do {
        bool real = done + piece < pieces;
        uvec4 loaded[ROWS / TOGETHER];
        [[unroll]] for (uint i = 0; i < ROWS / TOGETHER; i++)
            loaded[i] = real && numbers[i] != NONE ? load_piece(int8_row(numbers[i]), done + piece)
                                                   : uvec4(0);
        if (!holds_queries || pieces > CHUNK) {
            uvec4 asked[CHUNK];
            [[unroll]] for (uint i = 0; i < CHUNK; i++)
                asked[i] = load_piece(int8_query(queries[i * TOGETHER + me / CHUNK]),
                                      min(done + piece, pieces - 1));
            barrier();
            [[unroll]] for (uint i = 0; i < CHUNK; i++)
                staged[(i * TOGETHER + me / CHUNK) * PITCH + piece] = asked[i];
        } else {
            barrier();
        }
        [[unroll]] for (uint i = 0; i < ROWS / TOGETHER; i++)
            staged[ROWS_AT + (i * TOGETHER + me / CHUNK) * PITCH + piece] = loaded[i];
        if (me < ROWS) {
            rows[me] = row;
            terms = allowed ? terms : vec4(0, -2 * HUGE, 0, 0);
#if SAMPLE
            row_terms[me] = vec2(terms.x, terms.y - terms.z);
#else
            row_terms[me] = terms.xy;
#endif
        }
        barrier();
        if (first_own < query_count)
            multiply_chunk(min(pieces - done, CHUNK));
    } while ((done += CHUNK) < pieces);
#if MATRICES
    barrier();
#endif
}

void raise_maximum(uint bin, float score)
{
    if (me < query_count && score > -HUGE)
        atomicMax(Words(own).at[4 * quads_of(DIM) + (bin & (args.capacity - 1))],
                  to_ordered(floatBitsToUint(score)));
}

void list_candidates(vec4 scores[PART / 4], uint part)
{
    uint hits = 0;
    [[unroll]] for (uint i = 0; i < PART; i++)
        hits += uint(scores[i / 4][i % 4] >= threshold);
    uint at = atomicAdd(Words(own).at[WORD_CANDIDATES], hits);
    if (at + hits > args.capacity)
        threshold = NEVER;
    Pairs candidates = Pairs(advance(own, quads_of(DIM), 16u));
    [[unroll]] for (uint i = 0; i < PART; i++) {
        if (scores[i / 4][i % 4] >= threshold)
            candidates.at[at++] =
                uvec2(floatBitsToUint(scores[i / 4][i % 4]), rows[part * PART + i]);
    }
}

/* Returns the part's highest score. `position` numbers the rows of the whole pass. */
float test_part(uint part, uint position)
{
    vec4 scores[PART / 4], highs;
    [[unroll]] for (uint i = 0; i < PART / 4; i++) {
        vec4 sums = vec4(four_sums(part, i));
        [[unroll]] for (uint j = 0; j < 4; j++) {
            vec2 terms = row_terms[part * PART + 4 * i + j];
            scores[i][j] = fma(sums[j] * terms.x, query_step, terms.y);
        }
        highs[i] = highest(scores[i]);
    }
#if SAMPLE
    if (args.group_rows != ROWS) {
        [[unroll]] for (uint i = 0; i < PART / 4; i++)
            raise_maximum((position + part * PART) / 4 + i, highs[i]);
    }
#elif REACH
    uint hits = 0;
    [[unroll]] for (uint i = 0; i < PART; i++)
        hits |= scores[i / 4][i % 4] >= threshold ? 1u << (part * PART + i) % 32 : 0;
    if (hits != 0)
        atomicOr(reached[me / VS_SET_QUERIES * SET_WORDS + part * PART / 32], hits);
#else
    if (highest(highs) >= threshold)
        list_candidates(scores, part);
#endif
    return highest(highs);
}

float take_part(uint part, uint position)
{
#if MATRICES
    share_sums(part, first_own < query_count);
#endif
    return first_own < query_count ? test_part(part, position) : -NEVER;
}

/* The parts are written out. NVIDIA's compiler does not unroll so long a loop, and would then keep
 * the sums in memory. */
void test_scores(uint position)
{
    float best = highest(vec4(take_part(0, position), take_part(1, position),
                              take_part(2, position), take_part(3, position)));
#if SAMPLE
    if (args.group_rows == ROWS)
        raise_maximum(position / ROWS, best);
#endif
}

#if REACH
/* The next half tile's barriers come before any thread uses the shared words again. */
void write_reached(uint first_query, uint half_tile)
{
    barrier();
    if (me < reached.length() && reached[me] != 0) {
        uint set = first_query / VS_SET_QUERIES + me / SET_WORDS;
        Words(reached_word(set, half_tile * SET_WORDS + me % SET_WORDS)).at[0] = reached[me];
        reached[me] = 0;
    }
}
#endif

void screen_block(uint first_query, uint first_tile, uint end_tile)
{
    uint position = first_query + min(me, query_count - 1);
    uint query = present(args.visits) ? WORD(args.visits, position) / args.probes : position;
    own = int8_query(query);
    uvec4 terms = Quads(own).at[0];
    query_step = uintBitsToFloat(terms.x);
#if REACH
    /* A query that has no bound reaches every allowed row. */
    threshold = me >= query_count ? NEVER : terms.w == NONE ? -HUGE : uintBitsToFloat(terms.z);
    if (me < reached.length())
        reached[me] = 0;
#else
    threshold = me < query_count && terms.w <= args.capacity ? uintBitsToFloat(terms.z) : NEVER;
#endif
    barrier();
    queries[me] = query;
    barrier();

    uint half_tile = 2 * first_tile;
    do {
        Tile tile = tile_of(half_tile / 2);
        uint first = half_tile % 2 * ROWS;
#if SAMPLE
        tile.count = present(ROUND.segment) ? tile.count : VS_TILE_ROWS;
#endif
        if (first < tile.count) {
            multiply(tile, first, half_tile != 2 * first_tile);
            test_scores((ROUND.first_tile * 2 + half_tile) * ROWS);
#if REACH
            write_reached(first_query, half_tile);
#endif
        }
    } while (++half_tile < 2 * end_tile);
}

void main()
{
    uint each = (args.tiles + gl_NumWorkGroups.y - 1) / gl_NumWorkGroups.y;
    uint first_tile = gl_WorkGroupID.y * each, first = 0, end = ROUND.queries;
    Tile tile = tile_of(min(first_tile, args.tiles - 1));
    if (present(args.visits)) {
        uvec2 offsets = advance(args.visits, ROUND.queries * args.probes, 4u);
        first = WORD(offsets, tile.list);
        end = WORD(offsets, tile.list + 1);
    }
    first += gl_WorkGroupID.x * THREADS;
    if (tile.count == 0 || first_tile >= args.tiles || first >= end)
        return;
    do {
        query_count = min(end - first, THREADS);
        screen_block(first, first_tile, min(first_tile + each, args.tiles));
    } while ((first += gl_NumWorkGroups.x * THREADS) < end);
}
