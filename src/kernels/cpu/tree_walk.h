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
 *     splat_last(a)               the last lane, in all
 *     move_up(a)                  each lane in the next, and 0 in the first
 *     at_most(a, b)               a bit for each lane where a <= b
 *     tag(a, ids, shift, keep)    vs_rank_of each lane, with the tag (id >> shift) & keep
 *     join(a, words)              each lane's bits, or those of a uint64_t */
#ifndef VS_KERNELS_CPU_TREE_WALK_H
#define VS_KERNELS_CPU_TREE_WALK_H

#include "base/checked.h"
#include "kernels/cpu/tree_rank.h"

/* The rank of a child has the child's number in place of the low bits of its tag. */
#define CHILD_BITS ((uint32_t)VS_NODE_CHILDREN - 1)

/* A walk holds the best ranks in order, in `held` vectors, up to this many. Beyond it an insertion
 * costs more than a vs_best does, and `held` is 0. */
#define MOST_HELD 64
/* Up to this many vectors stay in registers. */
#define UNROLL_HELD _Pragma("GCC unroll 8")

typedef struct walker {
    lanes query[VS_AXES];
    lanes limit; /* In every lane. Nothing that ranks above it can enter. */
    /* In ascending order, which runs through lane 0 of each vector, then lane 1. Zeros take up the
     * places before the best k, so the k-th is always the last. */
    lanes ranks[MOST_HELD];
    const double *point;
    const uint32_t *allowed;
    int64_t refused;
    vs_best *best;
} walker;

/* A held rank is all that is kept of a row, so its tag is the whole id. Otherwise tags only filter,
 * and drop two bits so that any id fits. */
VS_INLINE int tag_shift(int held)
{
    return held ? 0 : 31 - VS_TAG_BITS;
}

/* Has no branch to mispredict. */
TARGET VS_INLINE void insert(walker *w, int held, lanes rank)
{
    lanes before = move_up(w->ranks[held - 1]);
    UNROLL_HELD
    for (int i = 0; i < held; i++) {
        lanes old = w->ranks[i];
        w->ranks[i] = lower(old, higher(before, rank));
        before = old;
    }
}

TARGET VS_INLINE void visit_leaf(walker *w, const vs_tree_parts *tree, const vs_leaf *leaf,
                                 bool wide, int held)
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
        lanes rank = tag(sum, leaf->ids + i, tag_shift(held), UINT32_MAX);
        store(ranks + i, rank);
        hits |= at_most(rank, w->limit) << i;
    }

    for (; hits; hits &= hits - 1) {
        int i = __builtin_ctz(hits);
        if (w->allowed && !vs_set_has(w->allowed, vs_tree_row(tree, leaf->ids[i]))) {
            w->refused++;
            continue;
        }
        if (held) {
            insert(w, held, splat(ranks[i]));
        } else if (vs_best_offer(w->best, vs_rank_key(ranks[i]), leaf->ids[i])) {
            vs_result worst = w->best->worst;
            w->limit = splat(vs_rank_of(worst.key, (uint32_t)worst.id >> tag_shift(held)));
        }
    }
    if (held)
        w->limit = splat_last(w->ranks[held - 1]);
}

/* Raises one child's rank to infinity. A load that follows a narrower store would stall. */
TARGET VS_INLINE void strike_out(double *ranks, int64_t child)
{
    static const double window[2 * VS_NODE_CHILDREN] = {[VS_NODE_CHILDREN] = INFINITY};
    VS_UNROLL
    for (int i = 0; i < VS_NODE_CHILDREN; i += LANES)
        store(ranks + i, higher(load(ranks + i), load(window + VS_NODE_CHILDREN - child + i)));
}

TARGET VS_INLINE void rank_children(const walker *w, const vs_tree_parts *tree, const vs_node *node,
                                    int held, double *ranks)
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
        store(ranks + i, join(tag(sum, node->ids + i, tag_shift(held), ~CHILD_BITS), numbers + i));
    }
    for (unsigned dead = tree->live ? (uint8_t)~tree->live[node - tree->levels[0]] : 0; dead;
         dead &= dead - 1)
        strike_out(ranks, __builtin_ctz(dead));
}

/* The child of lowest rank, which is struck out; or -1 if none can hold a row that enters. */
TARGET VS_INLINE int64_t take_child(const walker *w, double *ranks)
{
    lanes least = load(ranks);
    VS_UNROLL
    for (int i = LANES; i < VS_NODE_CHILDREN; i += LANES)
        least = lower(least, load(ranks + i));
    static const uint64_t any_child[VS_NODE_CHILDREN] = {7, 7, 7, 7, 7, 7, 7, 7};
    if (!at_most(least, join(w->limit, any_child)))
        return -1;
    int64_t child = vs_rank_tag(lowest(least)) & CHILD_BITS;
    strike_out(ranks, child);
    return child;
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
TARGET VS_INLINE bool is_walled_in(const walker *w, const vs_node *node)
{
    double depth = depth_in_cell(node, w->point);
    return depth > 0 && !at_most(splat(vs_rank_of(depth * depth, 0)), w->limit);
}

/* Begins at the lowest node over `*start` whose cell has the query, and searches below it, the
 * lowest rank first. Then takes in one ancestor after another, for as long as a row outside could
 * enter. Where it begins changes only the time. */
TARGET VS_INLINE void walk_tree(walker *w, const vs_tree_parts *tree, int64_t *start, int held)
{
    _Alignas(lanes) double ranks[VS_TREE_LEVELS][VS_NODE_CHILDREN];
    uint64_t index = (uint64_t)*start;
    int level = 0;
    for (; level < tree->top && depth_in_cell(&tree->levels[level][index], w->point) < 0; level++)
        index /= VS_NODE_CHILDREN;
    rank_children(w, tree, &tree->levels[level][index], held, ranks[level]);

    bool started = false;
    for (int reached = level;;) {
        int64_t child = take_child(w, ranks[level]);
        if (child >= 0 && level == 0) {
            *start = started ? *start : (int64_t)index;
            started = true;
            const vs_leaf *leaf =
                vs_leaf_at(&tree->cloud, (int64_t)index * VS_NODE_CHILDREN + child);
            if (tree->cloud.wide)
                visit_leaf(w, tree, leaf, true, held);
            else
                visit_leaf(w, tree, leaf, false, held);
        } else if (child >= 0) {
            index = index * VS_NODE_CHILDREN + (uint64_t)child;
            level--;
            rank_children(w, tree, &tree->levels[level][index], held, ranks[level]);
        } else if (level < reached) {
            index /= VS_NODE_CHILDREN;
            level++;
        } else if (level < tree->top && !is_walled_in(w, &tree->levels[level][index])) {
            reached = ++level;
            rank_children(w, tree, &tree->levels[level][index / VS_NODE_CHILDREN], held,
                          ranks[level]);
            strike_out(ranks[level], (int64_t)(index % VS_NODE_CHILDREN));
            index /= VS_NODE_CHILDREN;
        } else {
            return;
        }
    }
}

/* Fills k places, which is at most what `held` vectors have, with the limit. */
TARGET VS_INLINE void clear_ranks(walker *w, int held, int64_t k)
{
    static const double numbers[] = {0, 1, 2, 3};
    _Static_assert(LANES <= VS_COUNT(numbers), "every lane has a number");
    /* A place is among the last k if this, which counts up through the places, is positive. */
    lanes count = load(numbers) * splat(held) + splat((int)k + 1 - held * LANES);
    UNROLL_HELD
    for (int i = 0; i < held; i++) {
        w->ranks[i] = lower(higher(count, splat(0)), splat(1)) * w->limit;
        count = count + splat(1);
    }
}

TARGET VS_INLINE void list_ranks(const walker *w, int held, double limit, vs_best *best)
{
    double ranks[MOST_HELD][LANES];
    UNROLL_HELD
    for (int i = 0; i < held; i++)
        store(ranks[i], w->ranks[i]);
    vs_result *result = best->list + best->k;
    best->count = best->k;
    for (int lane = LANES - 1; lane >= 0; lane--) {
        for (int i = held - 1; i >= 0 && result > best->list; i--) {
            *--result = (vs_result){vs_rank_key(ranks[i][lane]), vs_rank_tag(ranks[i][lane])};
            best->count -= ranks[i][lane] == limit;
        }
    }
}

TARGET VS_INLINE void walk_trees_as(vs_walk *walk, const double *query, int held)
{
    vs_best *best = &walk->best;
    walker w;
    w.point = query;
    /* The first rank of the next key, which no wanted row has. */
    double limit = walk->ceiling < INFINITY
                       ? vs_rank_from_bits(vs_rank_bits(vs_rank_of(walk->ceiling, VS_TAG_MASK)) + 1)
                       : VS_RANK_LIMIT;
    w.limit = splat(limit);
    w.allowed = walk->allowed;
    w.refused = 0;
    w.best = best;
    VS_UNROLL
    for (int axis = 0; axis < VS_AXES; axis++)
        w.query[axis] = splat(query[axis]);
    if (held)
        clear_ranks(&w, held, best->k);
    else
        *best = vs_best_empty(best->list, best->k);

    for (int i = walk->first_tree; i < walk->end_tree; i++)
        walk_tree(&w, &walk->trees[i], &walk->starts[i], held);
    walk->refused += w.refused;

    if (held)
        list_ranks(&w, held, limit, best);
    else
        vs_best_sort(best);
}

/* Each call gets its own code. */
TARGET VS_INLINE void walk_trees(vs_walk *walk, const double *query)
{
    int64_t vectors = vs_div_up(walk->best.k, LANES);
    if (!walk->small_ids || vectors > MOST_HELD)
        walk_trees_as(walk, query, 0);
    else if (vectors > 8)
        walk_trees_as(walk, query, (int)vectors);
    else if (vectors > 4)
        walk_trees_as(walk, query, 8);
    else if (vectors > 2)
        walk_trees_as(walk, query, 4);
    else
        walk_trees_as(walk, query, 2);
}

#endif
