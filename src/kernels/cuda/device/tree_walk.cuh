/* Searching the spatial trees. A thread to a query; the queries are in Morton order, so a warp's
 * threads visit much the same nodes.
 *
 * A thread starts at the leaf where its query would sort, and works outward. It needs no stack: one
 * bit a level says whether that ancestor's sibling is still to be seen. Distances are first taken
 * in the query's own precision, and only those that come close to the k-th best are taken exactly.
 */
#pragma once

#include "refine.cuh"
#include "tree_build.cuh"

namespace tree
{

/* A key is not negative, so its bits order as it does. */
struct Found {
    long long key;
    uint32_t id;

    INLINE bool operator<(const Found &other) const
    {
        return key < other.key || (key == other.key && id < other.id);
    }
};

/* One thread's best so far, the worst on top, interleaved with other threads'. It starts full of
 * entries that anything beats. */
struct Heap {
    long long *keys;
    uint32_t *ids;
    size_t stride;

    static INLINE Found nothing()
    {
        return {__double_as_longlong(CUDART_INF), UINT32_MAX};
    }

    INLINE Found get(unsigned i) const
    {
        return {keys[i * stride], ids[i * stride]};
    }

    INLINE void set(unsigned i, Found entry)
    {
        keys[i * stride] = entry.key;
        ids[i * stride] = entry.id;
    }

    INLINE void replace_top(Found entry, unsigned size)
    {
        unsigned at = 0;
        for (unsigned child = 1; child < size; at = child, child = 2 * child + 1) {
            Found larger = get(child);
            if (child + 1 < size && larger < get(child + 1))
                larger = get(++child);
            if (!(entry < larger))
                break;
            set(at, larger);
        }
        set(at, entry);
    }
};

template <class Stored, class Real> struct Walker {
    const vs_walk_args &args;
    Point<Real> query;
    Heap heap;
    Found worst = Heap::nothing();
    /* A rough distance below `sure` beats the worst for certain, and one above `limit` cannot. */
    Real sure = 0, limit = CUDART_INF_F;

    /* The squared distance to the box's nearest point. Every step is monotonic, so no point inside
     * comes out nearer, and a box of identical points comes out exactly as they do. */
    template <class As> INLINE As distance(const Box<Stored> &box) const
    {
        As sum = 0;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            Real at = query.at[axis];
            As gap = (As)at - (As)fmin(fmax(at, (Real)box.low.at[axis]), (Real)box.high.at[axis]);
            sum = fma(gap, gap, sum);
        }
        return sum;
    }

    template <class As> INLINE As distance(const Point<Stored> &point) const
    {
        As sum = 0;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            As gap = (As)query.at[axis] - (As)point.at[axis];
            sum = fma(gap, gap, sum);
        }
        return sum;
    }

    template <class Shape> INLINE long long key(const Shape &shape) const
    {
        return __double_as_longlong(round_to_24_bits(distance<double>(shape)));
    }

    INLINE bool may_hold_better(const Box<Stored> &box, Real rough) const
    {
        return rough < sure || (rough <= limit && Found{key(box), box.low.id} < worst);
    }

    INLINE void offer(const Point<Stored> &point)
    {
        Found entry = {key(point), point.id};
        if (!(entry < worst) || point.id == args.self + query.id)
            return;
        heap.replace_top(entry, args.keep);
        worst = heap.get(0);
        /* Wider than the rough sum's roundings and the key's, and than its underflow. */
        const Real margin = 0x1p-20, tiny = sizeof(Real) == 4 ? 0x1p-140 : 0x1p-1040;
        Real key = (Real)__longlong_as_double(worst.key);
        limit = key * (1 + margin) + tiny;
        sure = fmin(key, (Real)FLT_MAX) * (1 - margin) - tiny;
    }

    /* Marking first, and offering after, keeps the warp together through the cheap part. */
    INLINE void visit_leaf(const vs_tree_view &tree, int leaf)
    {
        const Point<Stored> *points = (const Point<Stored> *)tree.points + leaf * VS_LEAF_POINTS;
        int count = min(tree.count - leaf * VS_LEAF_POINTS, (int)VS_LEAF_POINTS);
        unsigned marked = 0;
#pragma unroll
        for (int i = 0; i < VS_LEAF_POINTS; i++)
            marked |= (distance<Real>(points[min(i, count - 1)]) <= limit) << i;
        for (marked &= (1u << count) - 1; marked; marked &= marked - 1)
            offer(points[__ffs(marked) - 1]);
    }

    /* The first leaf that does not end before the query. Among identical points that is the one
     * with the lowest ids. */
    INLINE int home_leaf(const vs_tree_view &tree) const
    {
        Point<Stored> wanted = {};
#pragma unroll
        for (int axis = 0; axis < 3; axis++)
            wanted.at[axis] = (Stored)query.at[axis] + (Stored)0;
        int low = 0, high = (tree.count - 1) / VS_LEAF_POINTS;
        while (low < high) {
            int middle = (low + high) / 2;
            if (((const Point<Stored> *)tree.points)[(middle + 1) * VS_LEAF_POINTS - 1] < wanted)
                low = middle + 1;
            else
                high = middle;
        }
        return low;
    }

    INLINE void walk(const vs_tree_view &tree)
    {
        const Box<Stored> *boxes = (const Box<Stored> *)tree.boxes;
        unsigned node = tree.leaves + home_leaf(tree), unseen = tree.leaves - 1;
        bool open = true;
        for (;;) {
            while (!open || node < tree.leaves) {
                Box<Stored> box;
                Real rough;
                if (open) {
                    Box<Stored> left = boxes[2 * node], right = boxes[2 * node + 1];
                    Real to_left = distance<Real>(left), to_right = distance<Real>(right);
                    bool go_right =
                        to_right < to_left || (to_right == to_left && right.low.id < left.low.id);
                    node = 2 * node + go_right;
                    unseen = 2 * unseen + (fmax(to_left, to_right) <= limit);
                    box = go_right ? right : left;
                    rough = fmin(to_left, to_right);
                } else if (unseen) {
                    int levels = __ffs(unseen) - 1;
                    node = node >> levels ^ 1;
                    unseen = unseen >> levels ^ 1;
                    box = boxes[node];
                    rough = distance<Real>(box);
                } else {
                    return;
                }
                open = may_hold_better(box, rough);
            }
            visit_leaf(tree, node - tree.leaves);
            open = false;
        }
    }

    INLINE void run()
    {
        for (int i = 0; i < args.keep; i++)
            heap.set(i, Heap::nothing());
        for (int i = 0; i < args.tree_count && !(query.id & NOT_FINITE); i++)
            walk(args.trees[i]);

        for (int64_t rank = args.k - 1; rank >= 0; rank--) {
            Found entry = rank < args.keep ? heap.get(0) : Heap::nothing();
            if (rank < args.keep)
                heap.replace_top(heap.get(rank), rank);
            write_result(args.ids, args.distances, query.id & ~NOT_FINITE, rank,
                         entry.id == UINT32_MAX ? -1 : (int64_t)entry.id,
                         __longlong_as_double(entry.key));
        }
    }
};

template <class Stored, class Real> INLINE void search(const vs_walk_args &args)
{
    size_t place = blockIdx.x * VS_WALK_THREADS + threadIdx.x;
    if (place >= args.count)
        return;
    bool in_shared = args.keep <= VS_SHARED_HEAP;
    long long *keys = (long long *)(in_shared ? dynamic_shared : args.heaps);
    size_t stride = in_shared ? VS_WALK_THREADS : args.count, own = in_shared ? threadIdx.x : place;
    Heap heap = {keys + own, (uint32_t *)(keys + stride * args.keep) + own, stride};
    Walker<Stored, Real>{args, ((const Point<Real> *)args.queries)[place], heap}.run();
}

} // namespace tree

KERNEL __launch_bounds__(VS_WALK_THREADS) vs_walk(const vs_walk_args args)
{
    tree::search<float, float>(args);
}

/* float64 queries in a float32 tree. */
KERNEL __launch_bounds__(VS_WALK_THREADS) vs_walk_mixed(const vs_walk_args args)
{
    tree::search<float, double>(args);
}

KERNEL __launch_bounds__(VS_WALK_THREADS) vs_walk_wide(const vs_walk_args args)
{
    tree::search<double, double>(args);
}
