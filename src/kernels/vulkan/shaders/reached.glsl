/* Finds a word of the bitmaps of reached rows, which args.h describes. `word` counts from the
 * round's first tile. */
uvec2 reached_word(uint set, uint word)
{
    uint sets = (ROUND.queries + VS_SET_QUERIES - 1) / VS_SET_QUERIES;
    uint at = (word / THREADS * sets + set) * THREADS + word % THREADS;
    return advance(args.visits, ROUND.queries + 2 + at, 4u);
}
