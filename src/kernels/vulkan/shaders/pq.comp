#version 460
/* Encodes rows as product-quantised codes, with a thread for each part. With DECODE it decodes
 * them, with a thread for each value. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_pq_args
#include "common.glsl"
#include "element.glsl"
#include "pq.glsl"

#define DIM args.values.cols

uvec2 origin_of(uint row)
{
    return present(args.labels) ? advance(args.origins, WORD(args.labels, row), 4 * DIM) : uvec2(0);
}

#if DECODE

void main()
{
    uint to, col;
    if (!find_cell(args.cells, to, col))
        return;
    uint row = present(args.indices) ? WORD(args.indices, to) : to;
    uint code = code_of(address_of(args.codes, row, 0), args.bits, col / args.width);
    Words(address_of(args.values, to, col)).at[0] =
        decoded_value(args.book, origin_of(row), DIM, code, col);
}

#else

uvec2 values, origin;

float residual_at(uint col)
{
    precise float residual = uintBitsToFloat(Words(values).at[col]) -
                             (present(origin) ? uintBitsToFloat(Words(origin).at[col]) : 0);
    return residual;
}

float book_at(uint row, uint col)
{
    return uintBitsToFloat(Words(args.book).at[row * DIM + col]);
}

uint nearest_entry(uint part, uint last)
{
    uint best = NONE;
    for (uint first = 0; first <= last; first += VS_PQ_TOGETHER) {
        precise float sums[VS_PQ_TOGETHER];
        [[unroll]] for (uint i = 0; i < VS_PQ_TOGETHER; i++)
            sums[i] = 0;
        for (uint col = part * args.width; col < (part + 1) * args.width; col++) {
            float value = residual_at(col);
            [[unroll]] for (uint i = 0; i < VS_PQ_TOGETHER; i++) {
                precise float gap = value - book_at((first + i) & last, col);
                sums[i] += gap * gap;
            }
        }
        [[unroll]] for (uint i = 0; i < VS_PQ_TOGETHER; i++)
            best = min(best, floatBitsToUint(sums[i]) & ~0xffu | (first + i) & last);
    }
    return best & 0xff;
}

/* Other threads write the rest of the byte, and of its word. */
void put_bits(uvec2 address, uint mask, uint bits)
{
    Words word = Words(uvec2(address.x & ~3u, address.y));
    uint shift = 8 * (address.x & 3);
    atomicAnd(word.at[0], ~((mask & 0xff) << shift));
    atomicOr(word.at[0], (bits & 0xff) << shift);
}

void main()
{
    uint row, part;
    if (!find_cell(args.cells, row, part))
        return;
    values = address_of(args.values, row, 0);
    origin = origin_of(row);
    uint last = (1u << args.bits) - 1, code;
    if (args.even != 0) {
        float range = book_at(1, part);
        float share = range > 0 ? (residual_at(part) - book_at(0, part)) / range : 0;
        code = uint(clamp(share, 0.0, 1.0) * float(last));
    } else {
        code = nearest_entry(part, last);
    }
    /* The last part also clears the bits after it. */
    uint bit = part * args.bits, mask = (part + 1 == args.cells.cols ? 0xffff : last) << bit % 8;
    put_bits(address_of(args.codes, row, bit / 8), mask, code << bit % 8);
    if (bit % 8 + args.bits > 8)
        put_bits(address_of(args.codes, row, bit / 8 + 1), mask >> 8, code << bit % 8 >> 8);
}

#endif
