/* Iterates over a point's list of marks in a round of `assign`: see VS_ASSIGN_SPAN. */

const uint MARK_SPACING = VS_ASSIGN_SPAN / 32;

struct MarkCursor {
    uint left; /* The pairs that have not been loaded. The last is loaded first. */
    uvec2 word;
};

/* Returns the next marked centroid, or NONE. */
uint take_mark(inout MarkCursor cursor, Pairs list)
{
    while (cursor.word.y == 0 && cursor.left != 0)
        cursor.word = list.at[cursor.left--];
    uint marks = cursor.word.y;
    cursor.word.y &= marks - 1;
    return marks == 0 ? NONE : cursor.word.x + MARK_SPACING * findLSB(marks);
}
