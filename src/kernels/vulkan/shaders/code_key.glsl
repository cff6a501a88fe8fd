/* In place of key.glsl: the key of a query and a row of grid codes or of bits, computed by one
 * thread. */
#include "codes.glsl"

/* The query's visit to a list that it probes. A list's visits are in the order of their queries. */
uvec2 find_visit(uint query, uint list)
{
    uvec2 offsets = advance(args.visits, ROUND.queries * args.probes, 4u);
    uint low = WORD(offsets, list), high = WORD(offsets, list + 1) - 1;
    while (low < high) {
        uint middle = (low + high) / 2;
        bool before = WORD(args.visits, middle) < query * args.probes;
        low = before ? middle + 1 : low;
        high = before ? high : middle;
    }
    return visit_of(WORD(args.visits, low));
}

Real grid_key(uint query, uint list, uvec2 row)
{
    Quads visit = Quads(find_visit(query, list));
    int sum = 0;
    uint i = 0;
    do
        sum = add_products(sum, visit.at[VS_VISIT_CODES_AT + i], grid_operand(row, i));
    while (++i < GRID_OPERANDS);
    uint bits = floatBitsToUint(
        grid_score(uintBitsToFloat(visit.at[0]), int(visit.at[1].x), factors_of(row), sum));
    /* Keys are finite. NaN counts as the lowest score, which is a true bound. */
    uint size = bits & ~SIGN, sign = size > INFINITY32 ? SIGN : bits & SIGN;
    Real key =
        real_of_float(ROUND.metric == L2 && sign != 0 ? 0 : sign | min(size, INFINITY32 - 1));
    key.exponent += int(Words(record_of(query)).at[VS_WORD_UNIT]);
    return key;
}

Real hamming_key(uint query, uvec2 row)
{
    Quads own = Quads(record_of(query));
    int sum = 0;
    uint i = 0;
    do
        sum = add_differences(sum, own.at[VS_QUERY_AT + i], bit_operand(row, i));
    while (++i < BIT_OPERANDS);
    return real_of(uvec2(sum, 0), 0, 0);
}

/* The entry for one of a query's marks, or NOTHING if it is the query's own row. */
uvec4 exact_entry(uint query, uint mark)
{
    Tile tile = tile_of(mark / VS_TILE_ROWS);
    uint row = row_of(tile, mark % VS_TILE_ROWS);
    Real key;
    if (BITS != 0)
        key = grid_key(query, tile.list, stored_row(row));
    else
        key = hamming_key(query, stored_row(row));
    return row == args.self + query ? NOTHING : entry_of(real_to_double(key), id_of(args.ids, row));
}
