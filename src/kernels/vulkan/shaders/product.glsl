/* The float32 inner products of a tile of rows and a block of queries, for mark.comp.
 *
 * The threads form a grid, 16 across the rows by 8 down the queries, and each owns the sums of 8
 * consecutive rows by EACH consecutive queries. A step passes 8 dimensions through one of two
 * stages in shared memory, where each quad holds one dimension of four vectors. To fill a stage,
 * each thread loads four dimensions of four vectors. The first 64 threads load rows, and the next
 * ones queries.
 *
 * With FLOAT64 the queries are float64, and the rows may be. With ALIGNED the rows need no
 * decoding, and are made of whole, aligned quads. With GAPS the sums are squared distances
 * instead, from differences. */

const uint ROWS = VS_TILE_ROWS, QUERIES = 8 * EACH;
const uint ROW_QUADS = ROWS / 4, LINE = (ROWS + QUERIES) / 4, STAGE = VS_STEP_COLS * LINE;
shared vec4 shared_quads[2 * STAGE];

uint me = gl_LocalInvocationID.x;
uint across = me % 8 + me / 64 * 8, down = me / 8 % 8;

Tile tile;
#include "centre.glsl"

/* The current block: a range of the queries or, for IVF, of the visits to the tile's list. */
uint first_query, query_count;
float sums[EACH][8];

#if GATHER
/* In place of a tile's own rows: each row's number, and its place in the span. */
shared uvec2 gathered[ROWS];
#endif

uint row_at(uint i)
{
#if GATHER
    return gathered[i].x;
#else
    return row_of(tile, i);
#endif
}

uint query_at(uint i)
{
    uint position = first_query + i;
    return present(args.visits) ? WORD(args.visits, position) / args.probes : position;
}

bool has_pairs()
{
    return down * EACH < query_count && across * 8 < tile.count;
}

/* The quads are ordered so that adjacent threads read adjacent quads. */
uint quad_of_row(uint i)
{
    return i / 8 + i / 4 % 2 * 16;
}

uint quad_of_query(uint i)
{
    return ROW_QUADS + i / EACH + i % EACH / 4 * 8;
}

float add_term(float sum, float q, float x)
{
#if GAPS
    precise float gap = q - x;
    return fma(gap, gap, sum);
#else
    return fma(q, x, sum);
#endif
}

/* Multiplies one half of a step. The two halves are swizzled differently, so that the threads that
 * load them write to different banks. */
void multiply_part(uint stage, uint part)
{
    [[unroll]] for (uint col = 4 * part; col < 4 * part + 4; col++) {
        vec4 x[2];
        [[unroll]] for (uint j = 0; j < 2; j++)
            x[j] = shared_quads[stage + (across ^ (4 * part)) + (col * LINE + 16 * j)];
        [[unroll]] for (uint i = 0; i < EACH; i += 4) {
            vec4 q = shared_quads[stage + (down ^ (4 * part)) + (col * LINE + ROW_QUADS + 2 * i)];
            [[unroll]] for (uint c = 0; c < 4; c++) {
                [[unroll]] for (uint j = 0; j < 8; j++)
                    sums[i + c][j] = add_term(sums[i + c][j], q[c], x[j / 4][j % 4]);
            }
        }
    }
}

/* Fills `sums`, and returns the squared norms of row `me` and of query `me`. If `args.centred` is
 * set, the tile's first row is first subtracted from every vector. */
vec2 multiply_block()
{
    uint quad = me / 2, part = me % 2;
    bool stored = quad < ROW_QUADS;
    uint first = stored ? quad % 16 * 8 + quad / 16 * 4
                        : quad % 8 * EACH + (quad - ROW_QUADS) / 8 * 4;
    uint count = stored ? tile.count : quad < LINE ? query_count : 0;

    uvec2 vectors[4];
    uvec2 origin = args.centred != 0 && first < count ? stored_row(row_at(0)) : uvec2(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        vectors[i] = first + i >= count ? uvec2(0)
                     : stored           ? stored_row(row_at(first + i))
                                        : advance(record_of(query_at(first + i)), QUERY_AT, 16u);
    }
    [[unroll]] for (uint i = 0; i < 8 * EACH; i++)
        sums[i / 8][i % 8] = 0;

    /* Each iteration loads one step, and meanwhile multiplies the previous step. */
    vec4 squares = vec4(0);
    uint stage = 0, col = 0;
    do {
        Four centre = load_four(origin, true, col + 4 * part), values[4];
        [[unroll]] for (uint i = 0; i < 4; i++)
            values[i] = load_four(vectors[i], stored, col + 4 * part);

        if (col != 0 && has_pairs()) {
            multiply_part(stage, 0);
#if !ALIGNED
            if (col - 4 < DIM)
#endif
                multiply_part(stage, 1);
        }
        stage = STAGE - stage;

        if (col < DIM && quad < LINE) {
            mat4 centred;
            [[unroll]] for (uint i = 0; i < 4; i++)
                centred[i] = subtract(values[i], stored, centre);
            [[unroll]] for (uint i = 0; i < 4; i++) {
                vec4 moved = transpose(centred)[i];
                squares = fma(moved, moved, squares);
                shared_quads[stage + (4 * part + i) * LINE + (quad ^ (4 * part))] = moved;
            }
        }
        barrier();
    } while ((col += VS_STEP_COLS) < DIM + VS_STEP_COLS);

    shared_quads[me] = squares;
    barrier();
    uvec2 loaders = 2 * uvec2(quad_of_row(me), quad_of_query(me % QUERIES));
    return vec2(shared_quads[loaders.x][me % 4] + shared_quads[loaders.x + 1][me % 4],
                shared_quads[loaders.y][me % 4] + shared_quads[loaders.y + 1][me % 4]);
}
