/* The integer products of 128 queries and 64 rows, for int8_screen.comp and assign_mark.comp. Each
 * thread ends up with the sums of one query.
 *
 * Vectors pass through shared memory a chunk at a time. A chunk is 8 pieces of each vector, and a
 * piece takes one quad. The queries come first, and then the rows, whose space later holds sums.
 * With MATRICES, a subgroup multiplies its own threads' queries as cooperative matrices. Their
 * layout in registers is unknown, so the sums reach their threads through shared memory. */

const uint ROWS = 64, PART = 16; /* A thread takes its sums for a part of the rows at a time. */
/* In quads. The odd pitches spread vectors over the banks. */
const uint CHUNK = 8, PITCH = CHUNK + 1, SUM_PITCH = PART / 4 + 1, ROWS_AT = THREADS * PITCH;
shared uvec4 staged[ROWS_AT + THREADS * SUM_PITCH];

#if MATRICES

layout(constant_id = 1000) const uint M = 16;
layout(constant_id = 1001) const uint N = 16;
layout(constant_id = 1002) const uint K = 32;
layout(constant_id = 1003) const uint SUBGROUP = 32;
const uint PIECE_BYTES = K < 16 ? K : 16, DOWN = SUBGROUP / M, ACROSS = ROWS / N;

#define Sums coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
Sums sums[DOWN * ACROSS];

uint first_own = gl_SubgroupID * SUBGROUP;
uint me = first_own + gl_SubgroupInvocationID;

void clear_sums()
{
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++)
        sums[i] = Sums(0);
}

/* Multiplies K dimensions, from this piece on. */
void multiply_pieces(uint piece)
{
    coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> queries[DOWN];
    coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> rows;
    [[unroll]] for (uint m = 0; m < DOWN; m++)
        coopMatLoad(queries[m], staged, (first_own + m * M) * PITCH + piece, PITCH,
                    gl_CooperativeMatrixLayoutRowMajor);
    [[unroll]] for (uint n = 0; n < ACROSS; n++) {
        coopMatLoad(rows, staged, ROWS_AT + n * N * PITCH + piece, PITCH,
                    gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (uint m = 0; m < DOWN; m++)
            sums[m * ACROSS + n] = coopMatMulAdd(queries[m], rows, sums[m * ACROSS + n]);
    }
}

void multiply_chunk(uint pieces)
{
    uint piece = 0;
    do
        multiply_pieces(piece);
    while ((piece += K / PIECE_BYTES) < pieces);
}

void wait_for_subgroup()
{
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

/* Every thread calls this, once the workgroup has finished with the rows. Even a subgroup that has
 * no queries passes the barriers, because lavapipe treats them as the workgroup's. */
void share_sums(uint part, bool has_queries)
{
    wait_for_subgroup();
    [[unroll]] for (uint i = 0; i < DOWN * (PART / N); i++) {
        uint m = i % DOWN, n = i / DOWN;
        if (has_queries)
            coopMatStore(sums[m * ACROSS + part * (PART / N) + n], staged,
                         ROWS_AT + (first_own + m * M) * SUM_PITCH + n * N / 4, SUM_PITCH,
                         gl_CooperativeMatrixLayoutRowMajor);
    }
    wait_for_subgroup();
}

ivec4 four_sums(uint part, uint i)
{
    return ivec4(staged[ROWS_AT + me * SUM_PITCH + i]);
}

#else

const uint PIECE_BYTES = 16;

spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_bytes(uint a, uint b, spirv_literal int format);

ivec4 sums[ROWS / 4];

uint me = gl_LocalInvocationID.x, first_own = me;

void clear_sums()
{
    [[unroll]] for (uint i = 0; i < ROWS / 4; i++)
        sums[i] = ivec4(0);
}

void multiply_chunk(uint pieces)
{
    uint piece = 0;
    [[dont_unroll]] do {
        uvec4 q = staged[me * PITCH + piece];
        [[unroll]] for (uint i = 0; i < ROWS; i++) {
            uvec4 x = staged[ROWS_AT + i * PITCH + piece];
            [[unroll]] for (uint j = 0; j < 4; j++)
                sums[i / 4][i % 4] += dot_bytes(q[j], x[j], 0);
        }
    } while (++piece < pieces);
}

ivec4 four_sums(uint part, uint i)
{
    return sums[part * (PART / 4) + i];
}

#endif

uvec4 load_piece(uvec2 vector, uint piece)
{
    return PIECE_BYTES == 16 ? Quads(vector).at[1 + piece]
                             : uvec4(Pairs(vector).at[2 + piece], 0, 0);
}
