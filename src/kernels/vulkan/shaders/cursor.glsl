/* Goes through the marks of every `step`th tile, and clears them for the next round. */

struct Cursor {
    uint tile, next_tile;
    uvec4 marks;
};

/* The next mark, or NONE. It stays the next until it is dropped. */
uint peek(inout Cursor cursor, uvec2 record, uint step)
{
    Quads tiles = Quads(advance(record, BATCH.marks_at, 16u));
    while (cursor.marks == uvec4(0) && cursor.next_tile < args.tiles) {
        cursor.tile = cursor.next_tile;
        cursor.next_tile += step;
        cursor.marks = tiles.at[cursor.tile];
        if (cursor.marks != uvec4(0))
            tiles.at[cursor.tile] = uvec4(0);
    }
    uvec4 bits = uvec4(findLSB(cursor.marks)) | uvec4(0, 32, 64, 96);
    return min(min(bits.x, bits.y), min(bits.z, bits.w)) | cursor.tile * VS_TILE_ROWS;
}

void drop(inout Cursor cursor, uint mark)
{
    cursor.marks &= ~(uvec4(equal(uvec4(0, 1, 2, 3), uvec4(mark / 32 % 4))) << (mark % 32));
}
