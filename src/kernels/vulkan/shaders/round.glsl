/* The tiles, rows and records of a scan's round. */
#include "element.glsl"

#define BATCH args.batch
#define DIM args.batch.stored.cols

/* Up to VS_TILE_ROWS consecutive rows, or consecutive members of one list. */
struct Tile {
    uint list, first, count;
};

Tile tile_of(uint i)
{
    uint number = (BATCH.first_tile + i * BATCH.tile_step % BATCH.tile_total) % BATCH.tile_total;
    uint first = number * VS_TILE_ROWS;
    uvec3 tile = present(BATCH.segment) ? QUAD(BATCH.segment, number).xyz
                                        : uvec3(0, first, min(BATCH.rows - first, VS_TILE_ROWS));
    return Tile(tile.x, tile.y, tile.z);
}

uint row_of(Tile tile, uint i)
{
    uint place = tile.first + i;
    return present(BATCH.segment) ? WORD(advance(BATCH.segment, BATCH.tile_total, 16u), place)
                                  : place;
}

uvec2 record_of(uint query)
{
    return advance(BATCH.records, query, BATCH.record_bytes);
}

uvec2 stored_row(uint row)
{
    return advance(BATCH.stored.data, row, BATCH.stored.stride);
}

/* Absent unless the rows are residuals. */
uvec2 centroid_of(Tile tile)
{
    return present(BATCH.centroids) ? advance(BATCH.centroids, tile.list, 4 * DIM) : uvec2(0);
}

/* Element `col` of a stored row, as float32 bits, or 0 past its end. float64 is truncated. */
uint load_value(uvec2 row, uvec2 centre, uint col)
{
    if (col >= DIM)
        return 0;
    uint type = BATCH.stored.type;
    uvec2 bits = load_bits(advance(row, col, size_of(type)), type);
    uint size = bits.y & ~SIGN;
    uint narrowed = bits.y & SIGN | (size < 897u << 20 ? 0 : size - (896u << 20) << 3 | bits.x >> 29);
    uint decoded = decode(bits.x, present(centre) ? Words(centre).at[col] : SIGN);
    return type == F32 ? bits.x : type == F64 ? narrowed : decoded;
}

uvec4 load_values(uvec2 row, uvec2 centre, uint col)
{
    return uvec4(load_value(row, centre, col), load_value(row, centre, col + 1),
                 load_value(row, centre, col + 2), load_value(row, centre, col + 3));
}
