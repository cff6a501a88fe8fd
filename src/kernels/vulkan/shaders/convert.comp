#version 460
/* Copies, converts and checks rows. A thread takes one element. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_convert_args
#include "common.glsl"
#include "element.glsl"

void main()
{
    uint row, col;
    if (!find_cell(args.cells, row, col))
        return;
    uint source = present(args.picks) ? WORD(args.picks, row) : row;
    uint from = args.from.type, to = args.to.type;
    uvec2 bits = load_bits(address_of(args.from, source, col), from);
    uint value = as_float(bits, from);

    if (present(args.centroids)) {
        uvec2 centroids = advance(args.centroids, WORD(args.labels, source), 4 * args.from.cols);
        uint centre = WORD(centroids, col);
        precise float residual = uintBitsToFloat(value) - uintBitsToFloat(centre);
        value = from == F16 ? decode(bits.x, centre) : floatBitsToUint(residual);
    }
    uint code = float_to_half(value);
    bits = from == to  ? bits
           : to == I64 ? uvec2(bits.x, int(bits.x) >> 31)
           : to == F64 ? float_to_double(value)
                       : uvec2(to == F16 ? code : value, 0);
    if (present(args.to.data))
        store_bits(address_of(args.to, row, col), to, bits);

    if (present(args.bad) && !(to == F16 ? (code & 0x7fff) < INFINITY16 : is_finite(value))) {
        if (present(args.bad_stride))
            Words(advance(args.bad, row, args.bad_stride)).at[0] = 1;
        else
            atomicMin(Words(args.bad).at[0], args.number + row);
    }
}
