#version 460
/* Applies each query's own filter to one round of a scan: clears the marks of the rows that fail
 * it, before the collector computes their exact keys. A workgroup takes one tile, and each thread
 * takes one query's marks for it.
 *
 * A spilled row also fails if the query probes its first list. Given a `capacity`, the shader drops
 * such rows from the int8 screen's candidates, which must all be spilled rows, and reads no marks. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_filter_args
#include "common.glsl"
#include "int8.glsl"
#include "round.glsl"

/* The values of vs_filter_form. */
const uint FORM_NONE = 0, FORM_SET = 1, FORM_ONLY = 2;

/* A binary search of an ascending list. */
bool is_listed(uvec2 list, uint count, uint row)
{
    uint first = 0;
    bool found = false;
    for (; count != 0; count /= 2) {
        uint listed = WORD(list, first + (count - 1) / 2);
        found = found || listed == row;
        first += listed < row ? count - count / 2 : 0;
    }
    return found;
}

/* A binary search of the visits to the row's first list, which are in the order of their queries. */
bool is_repeat(uint query, uint row)
{
    if (!present(args.labels))
        return false;
    uvec2 offsets = advance(args.visits, ROUND.queries * args.probes, 4u);
    uint list = WORD(args.labels, row), first = WORD(offsets, list);
    bool found = false;
    for (uint count = WORD(offsets, list + 1) - first; count != 0; count /= 2) {
        uint visitor = WORD(args.visits, first + (count - 1) / 2) / args.probes;
        found = found || visitor == query;
        first += visitor < query ? count - count / 2 : 0;
    }
    return found;
}

void filter_candidates(uint query)
{
    Words terms = Words(advance(record_of(query), args.query_at, 16u));
    Pairs candidates = Pairs(advance(uvec2(terms), quads_of(DIM), 16u));
    uint count = terms.at[WORD_CANDIDATES], kept = 0, i = 0;
    if (count == 0 || count > args.capacity)
        return;
    do {
        uvec2 candidate = candidates.at[i];
        candidates.at[kept] = candidate;
        kept += uint(!is_repeat(query, candidate.y));
    } while (++i < count);
    terms.at[WORD_CANDIDATES] = kept;
}

void filter_marks(uint query, uint which)
{
    uvec2 record = record_of(query);
    uvec4 marks = QUAD(record, ROUND.marks_at + which);
    if (marks == uvec4(0))
        return;
    /* A vs_query_filter is an address, a count and a form. */
    uvec4 own = uvec4(0, 0, 0, FORM_NONE);
    if (present(args.filters)) {
        Pairs pairs = Pairs(advance(args.filters, query, 16u));
        own = uvec4(pairs.at[0], pairs.at[1]);
    }
    uvec2 address = own.xy;
    uint count = own.z, form = own.w;
    if (form == FORM_NONE && !present(args.labels))
        return;

    Tile tile = tile_of(which);
    uvec4 left = marks;
    do {
        uint mark = first_mark(left), row = row_of(tile, mark);
        bool passes = form == FORM_NONE ||
                      (form == FORM_SET ? is_in_set(address, row)
                                        : is_listed(address, count, row) == (form == FORM_ONLY));
        passes = passes && !is_repeat(query, row);
        left &= ~bit_of_mark(mark);
        marks &= passes ? uvec4(NONE) : ~bit_of_mark(mark);
    } while (left != uvec4(0));
    QUAD(record, ROUND.marks_at + which) = marks;
}

void main()
{
    uint query = gl_GlobalInvocationID.x;
    if (query >= ROUND.queries)
        return;
    if (args.capacity != 0)
        filter_candidates(query);
    else
        filter_marks(query, gl_WorkGroupID.y);
}
