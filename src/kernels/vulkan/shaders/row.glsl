/* Reading stored rows in a scan. This is the only shader file of the scan that tests the storage
 * format, so a new codec's decoder belongs in load_value. */
#include "element.glsl"
#include "pq.glsl"
#include "round.glsl"

#define STORED_F32 (ROUND.stored.type == F32)
#define STORED_F64 (ROUND.stored.type == F64)

uvec2 stored_row(uint row)
{
    return advance(ROUND.stored.data, row, ROUND.stored.stride);
}

/* The address of the centroid of the tile's list, or 0 unless the rows are residuals. */
uvec2 centroid_of(Tile tile)
{
    return present(ROUND.centroids) ? advance(ROUND.centroids, tile.list, 4 * DIM) : uvec2(0);
}

/* The codebook's entries lie just before the origins. */
uint load_coded(uvec2 row, uint type, uvec2 centre, uint col)
{
    uint bits = type % 16;
    uvec2 entries = subtract64(ROUND.centroids, uvec2(4 * DIM << bits, 0));
    return decoded_value(entries, centre, DIM, code_of(row, bits, col / (type / 256)), col);
}

/* Element `col` of a row that is not float64, as the bits of a float32. 0 past the row's end. */
uint load_value(uvec2 row, uint type, uvec2 centre, uint col)
{
    if (col >= DIM)
        return 0;
    if (type >= VS_TYPE_PQ)
        return load_coded(row, type, centre, col);
    uvec2 address = advance(row, col, size_of(type));
    uint word = Words(uvec2(address.x & ~3u, address.y)).at[0];
    uint offset = present(centre) ? Words(centre).at[col] : SIGN;
    return type == F32 ? word : decode(word >> (8 * (address.x & 3)), offset);
}

uvec4 load_values(uvec2 row, uint type, uvec2 centre, uint col)
{
    uvec4 values;
    if (type == F32) {
        [[unroll]] for (uint i = 0; i < 4; i++)
            values[i] = Words(row).at[min(col + i, DIM - 1)];
        return values * uvec4(lessThan(col + uvec4(0, 1, 2, 3), uvec4(DIM)));
    }
    [[unroll]] for (uint i = 0; i < 4; i++)
        values[i] = load_value(row, type, centre, col + i);
    return values;
}
