/* One query's walk through the trees: the body of each level's `walk`. A vector's lanes hold the
 * points of a leaf or the children of a node, in float64.
 *
 * Whatever the walk meets gets a rank: one float64 with the rounded distance in its high bits and a
 * tag, made from the id, in the low ones that rounding cleared. One comparison of ranks is then one
 * of (distance, id). A box is measured to its nearest place with the operations that measure a
 * point, and each of them is monotonic, so with its least id it ranks no higher than any point in
 * it. No margin is needed.
 *
 * The file that includes this defines TARGET, LANES, a type `lanes` with + - and *, and:
 *
 *     splat(x)  load(doubles)  widen(floats)  store(doubles, a)  lower(a, b)  higher(a, b)
 *     lowest(a)                   the least lane
 *     at_most(a, b)               a bit for each lane where a <= b
 *     tag(a, ids, shift, keep)    vs_rank_of each lane, with the tag (id >> shift) & keep
 *     join(a, words)              each lane's bits, or those of a uint64_t */
#ifndef VS_KERNELS_CPU_TREE_WALK_H
#define VS_KERNELS_CPU_TREE_WALK_H

#include "kernels/cpu/tree_rank.h"

/* The rank of a child has the child's number in place of the low bits of its tag. */
#define CHILD_BITS ((uint32_t)VS_NODE_CHILDREN - 1)

typedef struct walker {
    lanes query[VS_AXES];
    const double *point;
    double limit; /* Nothing that ranks above this can enter. */
    vs_best *best;
    /* With `sorted`, the best k so far in ascending order; `best` is filled from them last. */
    double ranks[VS_SORTED_RANKS];
} walker;

/* Sorted ranks are all that is kept of a row, so their tags are whole ids. Otherwise tags only
 * filter, and drop two bits so that any id fits. */
VS_INLINE int tag_shift(bool sorted)
{
    return sorted ? 0 : 31 - VS_TAG_BITS;
}

/* Has no branch to mispredict. */
VS_INLINE void insert(double *ranks, int64_t k, double rank)
{
    double before = 0;
    for (int64_t i = 0; i < k; i++) {
        double old = ranks[i], entering = before > rank ? before : rank;
        ranks[i] = old < entering ? old : entering;
        before = old;
    }
}

TARGET VS_INLINE void visit_leaf(walker *w, const vs_leaf *leaf, bool wide, bool sorted)
{
    _Alignas(lanes) double ranks[VS_LEAF_POINTS];
    unsigned hits = 0;
    VS_UNROLL
    for (int i = 0; i < VS_LEAF_POINTS; i += LANES) {
        lanes sum = splat(0);
        VS_UNROLL
        for (int axis = 0; axis < VS_AXES; axis++) {
            lanes apart = w->query[axis] -
                          (wide ? load(leaf->wide[axis] + i) : widen(leaf->narrow[axis] + i));
            sum = axis ? sum + apart * apart : apart * apart;
        }
        lanes rank = tag(sum, leaf->ids + i, tag_shift(sorted), UINT32_MAX);
        store(ranks + i, rank);
        hits |= at_most(rank, splat(w->limit)) << i;
    }

    vs_best *best = w->best;
    for (; hits; hits &= hits - 1) {
        int i = __builtin_ctz(hits);
        if (sorted)
            insert(w->ranks, best->k, ranks[i]);
        else if (vs_best_offer(best, vs_rank_key(ranks[i]), leaf->ids[i]))
            w->limit = vs_rank_of(best->worst.key, (uint32_t)best->worst.id >> tag_shift(sorted));
    }
    if (sorted)
        w->limit = w->ranks[best->k - 1];
}

TARGET VS_INLINE void rank_children(const walker *w, const vs_node *node, bool sorted,
                                    double *ranks)
{
    static const uint64_t numbers[VS_NODE_CHILDREN] = {0, 1, 2, 3, 4, 5, 6, 7};
    VS_UNROLL
    for (int i = 0; i < VS_NODE_CHILDREN; i += LANES) {
        lanes sum = splat(0);
        VS_UNROLL
        for (int axis = 0; axis < VS_AXES; axis++) {
            lanes raised = higher(w->query[axis], load(node->low[axis] + i));
            lanes apart = w->query[axis] - lower(raised, load(node->high[axis] + i));
            sum = axis ? sum + apart * apart : apart * apart;
        }
        store(ranks + i,
              join(tag(sum, node->ids + i, tag_shift(sorted), ~CHILD_BITS), numbers + i));
    }
}

/* Raises one child's rank to infinity. A load that follows a narrower store would stall. */
TARGET VS_INLINE void strike_out(double *ranks, int64_t child)
{
    static const double window[2 * VS_NODE_CHILDREN] = {[VS_NODE_CHILDREN] = INFINITY};
    VS_UNROLL
    for (int i = 0; i < VS_NODE_CHILDREN; i += LANES)
        store(ranks + i, higher(load(ranks + i), load(window + VS_NODE_CHILDREN - child + i)));
}

/* The child of lowest rank, which is struck out; or -1 if none can hold a row that enters. */
TARGET VS_INLINE int64_t take_child(const walker *w, double *ranks)
{
    lanes least = load(ranks);
    VS_UNROLL
    for (int i = LANES; i < VS_NODE_CHILDREN; i += LANES)
        least = lower(least, load(ranks + i));
    uint64_t rank = vs_rank_bits(lowest(least));
    if (rank > (vs_rank_bits(w->limit) | CHILD_BITS))
        return -1;
    strike_out(ranks, (int64_t)(rank & CHILD_BITS));
    return (int64_t)(rank & CHILD_BITS);
}

/* How far a point is inside a node's cell; negative outside. */
VS_INLINE double depth_in_cell(const vs_node *node, const double *point)
{
    double depth = INFINITY;
    VS_UNROLL
    for (int axis = 0; axis < VS_AXES; axis++) {
        double over = point[axis] - node->cell_low[axis];
        double under = node->cell_high[axis] - point[axis];
        double nearer = over < under ? over : under;
        depth = nearer < depth ? nearer : depth;
    }
    return depth;
}

/* Whether every row outside a node is too far to enter. */
VS_INLINE bool is_walled_in(const walker *w, const vs_node *node)
{
    double depth = depth_in_cell(node, w->point);
    return depth > 0 && vs_rank_of(depth * depth, 0) > w->limit;
}

/* Begins at the lowest node over `*start` whose cell has the query, and searches below it, the
 * lowest rank first. Then takes in one ancestor after another, for as long as a row outside could
 * enter. Where it begins changes only the time. */
TARGET VS_INLINE void walk_tree(walker *w, const vs_tree_view *tree, int64_t *start, bool sorted)
{
    _Alignas(lanes) double ranks[VS_TREE_LEVELS][VS_NODE_CHILDREN];
    uint64_t index = (uint64_t)*start;
    int level = 0;
    for (; level < tree->top && depth_in_cell(&tree->levels[level][index], w->point) < 0; level++)
        index /= VS_NODE_CHILDREN;
    rank_children(w, &tree->levels[level][index], sorted, ranks[level]);

    bool started = false;
    for (int reached = level;;) {
        int64_t child = take_child(w, ranks[level]);
        if (child >= 0 && level == 0) {
            *start = started ? *start : (int64_t)index;
            started = true;
            const vs_leaf *leaf =
                vs_leaf_at(&tree->cloud, (int64_t)index * VS_NODE_CHILDREN + child);
            if (tree->cloud.wide)
                visit_leaf(w, leaf, true, sorted);
            else
                visit_leaf(w, leaf, false, sorted);
        } else if (child >= 0) {
            index = index * VS_NODE_CHILDREN + (uint64_t)child;
            level--;
            rank_children(w, &tree->levels[level][index], sorted, ranks[level]);
        } else if (level < reached) {
            index /= VS_NODE_CHILDREN;
            level++;
        } else if (level < tree->top && !is_walled_in(w, &tree->levels[level][index])) {
            reached = ++level;
            rank_children(w, &tree->levels[level][index / VS_NODE_CHILDREN], sorted, ranks[level]);
            strike_out(ranks[level], (int64_t)(index % VS_NODE_CHILDREN));
            index /= VS_NODE_CHILDREN;
        } else {
            return;
        }
    }
}

TARGET VS_INLINE void walk_trees_as(vs_walk *walk, const double *query, bool sorted)
{
    vs_best *best = &walk->best;
    int64_t k = best->k;
    *best = vs_best_empty(best->list, k);
    walker w;
    w.point = query;
    w.limit = VS_RANK_LIMIT;
    w.best = best;
    for (int axis = 0; axis < VS_AXES; axis++)
        w.query[axis] = splat(query[axis]);
    for (int64_t i = 0; sorted && i < k; i++)
        w.ranks[i] = VS_RANK_LIMIT;

    for (int i = 0; i < walk->tree_count; i++)
        walk_tree(&w, &walk->trees[i], &walk->starts[i], sorted);

    if (!sorted) {
        vs_best_sort(best);
        return;
    }
    for (int64_t i = 0; i < k; i++)
        best->list[i] = (vs_result){vs_rank_key(w.ranks[i]), vs_rank_tag(w.ranks[i])};
    best->count = k;
}

TARGET VS_INLINE void walk_trees(vs_walk *walk, const double *query)
{
    if (walk->small_ids && walk->best.k <= VS_SORTED_RANKS)
        walk_trees_as(walk, query, true);
    else
        walk_trees_as(walk, query, false);
}

#endif
