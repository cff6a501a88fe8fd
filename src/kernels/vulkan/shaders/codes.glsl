/* Scoring rows that are grid codes, or bits under the Hamming metric, for the marking shader and
 * the collectors alike. Both sides of a pair are read as "operands" of one quad: 16 signed bytes
 * for grid codes, or 128 bits. A query's operands are zero past its last dimension. */
#include "floats.glsl"
#include "real.glsl"
#include "entry.glsl"
#include "round.glsl"
#include "grid.glsl"

#define BITS ROUND.bits
#define COLS ROUND.stored.cols
/* The operands of one vector. */
#define GRID_OPERANDS ((2 * (COLS - FACTORS) + BITS - 1) / BITS)
#define BIT_OPERANDS ((COLS + 15) / 16)

uvec2 stored_row(uint row)
{
    return advance(ROUND.stored.data, row, ROUND.stored.stride);
}

/* Unpacks 16 codes. 8-bit codes are lowered by 128, so that they are signed. */
uvec4 grid_operand(uvec2 row, uint i)
{
    Words words = Words(row);
    uint first = i * BITS / 2;
    uvec4 packed_codes = uvec4(words.at[first]);
    if (BITS >= 4)
        packed_codes.yzw = uvec3(words.at[first + 1]);
    if (BITS == 8)
        return uvec4(packed_codes.xy, words.at[first + 2], words.at[min(first + 3, COLS - 1)]) ^
               0x80808080u;
    return packed_codes.xxzz >> (4 * i + uvec4(0, 1, 2, 3)) * BITS % 8 &
           ((1u << BITS) - 1) * 0x01010101u;
}

/* 16 bytes of a row that may have any alignment, with zeros past its end. */
uvec4 bit_operand(uvec2 row, uint i)
{
    if ((row.x | COLS) % 16 == 0)
        return Quads(row).at[i];
    Words words = Words(uvec2(row.x & ~3u, row.y));
    uint shift = row.x % 4 * 8, last = (row.x % 4 + COLS - 1) / 4, low = words.at[4 * i];
    uvec4 operand;
    [[unroll]] for (uint j = 0; j < 4; j++) {
        uint high = words.at[min(4 * i + j + 1, last)];
        int bytes = clamp(int(COLS - 16 * i - 4 * j), 0, 4);
        operand[j] = (low >> shift | high << 1 << (31 - shift)) & ~(NONE << 4 * bytes << 4 * bytes);
        low = high;
    }
    return operand;
}

#if DOT_PRODUCTS
/* OpSDot of SPV_KHR_integer_dot_product. A format of 0 means four bytes in a word. */
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);
#define dot_bytes(a, b) packed_dot(a, b, 0)
#else
int dot_bytes(uint a, uint b)
{
    const ivec4 shifts = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << shifts >> 24) * (ivec4(b) << shifts >> 24);
    return products.x + products.y + products.z + products.w;
}
#endif

int add_products(int sum, uvec4 q, uvec4 x)
{
    return sum + dot_bytes(q.x, x.x) + dot_bytes(q.y, x.y) + dot_bytes(q.z, x.z) +
           dot_bytes(q.w, x.w);
}

int add_differences(int sum, uvec4 q, uvec4 x)
{
    ivec4 counts = bitCount(q ^ x);
    return sum + counts.x + counts.y + counts.z + counts.w;
}

/* The address of a visit, from its index into the block's probes. */
uvec2 visit_of(uint index)
{
    uint quads = VS_VISIT_CODES_AT + GRID_OPERANDS;
    return advance(record_of(index / args.probes), VS_QUERY_AT + index % args.probes * quads, 16u);
}

/* A row's offset, scale and error. */
vec3 factors_of(uvec2 row)
{
    uint second = Words(row).at[COLS - 1];
    return vec3(uintBitsToFloat(Words(row).at[COLS - 2]), grid_scale(second), grid_error(second));
}

/* vs_grid_score. A device need not fuse a multiply-add, but it must round each of these operations
 * correctly, so every shader gets the same bits. */
float grid_score(vec4 terms, int correction, vec3 factors, int sum)
{
    precise float score = terms.x + terms.y * factors.x + terms.w * factors.z +
                          terms.z * (factors.y * float(2 * sum + correction));
    return score;
}
