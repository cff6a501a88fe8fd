#version 460
/* Choosing a graph's edges, as kernels/linking.h specifies. A workgroup takes one row, and each
 * thread one of its candidates.
 *
 * The candidates' differences from the row pass through shared memory, DEPTH dimensions at a time:
 * first to be measured, and then as unit directions, of which each thread multiplies 4 x 4 pairs.
 * That gives each candidate a bit for each nearer one that would shadow it, and one thread then
 * chooses from the bits alone. With HASH, a thread hashes one row instead. */
#extension GL_GOOGLE_include_directive : require
#include "kernels/vulkan/linking_args.h"
#define ARGS vs_vulkan_linking_args
#include "common.glsl"
#include "element.glsl"
#include "hash.glsl"

uint bits_at(uint row, uint col)
{
    uvec2 bits = load_bits(address_of(args.stored, row, col), args.stored.type);
    return args.stored.type == F16 ? half_to_float(bits.x) : bits.x;
}

#if HASH

void main()
{
    uint row, unused, hash = 0;
    if (!find_cell(args.cells, row, unused))
        return;
    for (uint col = 0; col < args.stored.cols; col++) {
        hash = (hash ^ bits_at(row, col)) * 0x9e3779b1u;
        hash = (hash ^ hash >> 15) * 0x2c1b3c6du;
        hash ^= hash >> 13;
    }
    WORD(args.outputs, row) = hash;
}

#else

/* These are kernels/linking.h's. */
const vec3 SHADOW_FACTORS = vec3(1, 1.15, 1.4);
const uint FAR_CANDIDATES = 4, TILE_ROWS = 256;

const uint DEPTH = VS_PRUNE_DEPTH, PINNED = SIGN;
const float SHRINK = 1.0 / 1024; /* Values are multiplied by this, so that no length overflows. */
const float LEAST_LENGTH = 1e-37;

shared uint rows[THREADS]; /* Each may have PINNED set. */
shared float keys[THREADS], lengths[THREADS];
shared float gains[THREADS]; /* What brings each to unit length, unless the metric is l2. */
shared vec4 tile[DEPTH][THREADS / 4 + 1];
/* For each candidate, two planes with a bit for each nearer one: the number of rounds in which that
 * one would shadow it. */
shared uint shadows[2][THREADS][THREADS / 32];
shared uint flags[THREADS / 32];

uint me = gl_LocalInvocationID.x;
uint own, count = 0;
float own_gain;

/* How many of the threads before this one have `flag` set. It is a barrier too. */
uint threads_before(bool flag, out uint total)
{
    barrier();
    if (me < THREADS / 32)
        flags[me] = 0;
    barrier();
    if (flag)
        atomicOr(flags[me / 32], 1u << (me % 32));
    barrier();
    uint before = bitCount(flags[me / 32] & ((1u << (me % 32)) - 1));
    total = 0;
    [[unroll]] for (uint word = 0; word < THREADS / 32; word++) {
        before += word < me / 32 ? bitCount(flags[word]) : 0;
        total += bitCount(flags[word]);
    }
    return before;
}

/* Each thread offers a different row, or NONE. There must be space for them all. */
void offer(uint candidate, bool pinned)
{
    uint known = NONE, added;
    for (uint i = 0; i < count && candidate != NONE; i++)
        known = (rows[i] & ~PINNED) == candidate ? i : known;
    bool is_new = candidate != NONE && candidate != own && known == NONE;
    uint at = count + threads_before(is_new, added);
    if (is_new || known != NONE && pinned)
        rows[is_new ? at : known] = candidate | (pinned ? PINNED : 0);
    count += added;
    barrier();
}

float value_at(uint row, uint col)
{
    return col < args.stored.cols ? SHRINK * uintBitsToFloat(bits_at(row, col)) : 0;
}

/* Fills the tile with gain * candidate - origin_gain * row, from column `first` on. */
void load_tile(uint first, uint candidates, float origin_gain, bool as_directions)
{
    uint col = me % DEPTH;
    float origin = origin_gain * value_at(own, first + col);
    barrier();
    for (uint i = me / DEPTH; i < candidates; i += THREADS / DEPTH) {
        precise float gap = gains[i] * value_at(rows[i] & ~PINNED, first + col) - origin;
        tile[col][i / 4][i % 4] = as_directions ? gap * keys[i] : gap;
    }
    barrier();
}

/* The length of this thread's candidate in the tiles. The sum is kept relative to the largest
 * value so far. */
float measure(uint candidates, float origin_gain)
{
    float largest = LEAST_LENGTH, sum = 0;
    for (uint first = 0; first < args.stored.cols; first += DEPTH) {
        load_tile(first, candidates, origin_gain, false);
        if (me >= candidates)
            continue;
        float values[DEPTH], before = largest;
        [[unroll]] for (uint col = 0; col < DEPTH; col++) {
            values[col] = tile[col][me / 4][me % 4];
            largest = max(largest, abs(values[col]));
        }
        float inverse = 1 / largest;
        sum *= before * inverse * (before * inverse);
        [[unroll]] for (uint col = 0; col < DEPTH; col++)
            sum += values[col] * inverse * (values[col] * inverse);
    }
    return largest * sqrt(sum);
}

float inverse_of(float length)
{
    return length > LEAST_LENGTH ? 1 / length : 0;
}

/* Orders the candidates by key and then by row. `keys` then have the inverses of the lengths. The
 * row itself is measured in the place after the last candidate. */
void sort_candidates()
{
    float norm = 1;
    gains[me] = own_gain = 1;
    if (args.metric != L2) {
        if (me == count)
            rows[me] = own;
        norm = measure(count + 1, 0);
        barrier();
        gains[me] = inverse_of(norm);
        barrier();
        own_gain = gains[count];
    }
    float length = measure(count, own_gain), gain = gains[me];
    float key = args.metric == IP ? norm * (length * length / 2 - 1) : length;
    keys[me] = key;
    barrier();
    uint row = me < count ? rows[me] : 0, place = 0;
    for (uint i = 0; i < count && me < count; i++)
        place += uint(keys[i] < key || keys[i] == key && (rows[i] & ~PINNED) < (row & ~PINNED));
    barrier();
    if (me < count) {
        rows[place] = row;
        gains[place] = gain;
        lengths[place] = length;
        keys[place] = inverse_of(length);
    }
    [[unroll]] for (uint word = 0; word < THREADS / 32; word++)
        shadows[0][me][word] = shadows[1][me][word] = 0;
}

void mark_shadows(uint far, uint first_near, vec4 cosines)
{
    uvec2 planes = uvec2(0);
    [[unroll]] for (uint j = 0; j < 4; j++) {
        uint near = min(first_near + j, far);
        float ratio = lengths[near] * keys[far], gap = 1 + ratio * (ratio - 2 * cosines[j]);
        uvec3 shadowed = keys[far] > 0 ? uvec3(lessThan(vec3(gap), 1 / SHADOW_FACTORS))
                                       : uvec3(keys[near] == 0);
        uint rounds = near < far ? shadowed.x + shadowed.y + shadowed.z : 0;
        planes |= uvec2(rounds & 1, rounds >> 1) << (near % 32);
    }
    [[unroll]] for (uint plane = 0; plane < 2; plane++)
        if (planes[plane] != 0)
            atomicOr(shadows[plane][far][first_near / 32], planes[plane]);
}

/* The blocks of 4 x 4 pairs on and below the diagonal are numbered row by row. */
void compare_pairs()
{
    uint side = (count + 3) / 4;
    for (uint done = 0; done < side * (side + 1) / 2; done += THREADS) {
        uint far = 0, near = done + me;
        while (near > far)
            near -= ++far;
        mat4 cosines = mat4(0);
        for (uint first = 0; first < args.stored.cols; first += DEPTH) {
            load_tile(first, count, own_gain, true);
            if (far < side)
                [[unroll]] for (uint col = 0; col < DEPTH; col++)
                    cosines += outerProduct(tile[col][near], tile[col][far]);
        }
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (4 * far + i < count)
                mark_shadows(4 * far + i, 4 * near, cosines[i]);
    }
}

uvec4 plane_of(uint plane, uint i)
{
    return uvec4(shadows[plane][i][0], shadows[plane][i][1], shadows[plane][i][2],
                 shadows[plane][i][3]);
}

/* For one thread. `flags` has the pinned candidates, and gets all the chosen ones. */
void take_unshadowed(uint pinned)
{
    uvec4 chosen = uvec4(flags[0], flags[1], flags[2], flags[3]);
    uint left = args.degree - pinned;
    for (uint round = 0; round < 3; round++) {
        for (uint i = 0; i < count && left > 0; i++) {
            uvec4 low = plane_of(0, i), high = plane_of(1, i);
            uvec4 bit = uvec4(equal(uvec4(0, 1, 2, 3), uvec4(i / 32))) << (i % 32);
            uvec4 by = bit | (round == 0 ? low | high : round == 1 ? high : low & high);
            bool open = (by & chosen) == uvec4(0);
            chosen |= open ? bit : uvec4(0);
            left -= uint(open);
        }
    }
    [[unroll]] for (uint word = 0; word < 4; word++)
        flags[word] = chosen[word];
}

/* Keeps only the chosen candidates, the nearest first. */
void choose()
{
    sort_candidates();
    compare_pairs();
    barrier();
    uint row = me < count ? rows[me] : 0, pinned;
    float length = me < count ? lengths[me] : 0;
    threads_before(row >= PINNED, pinned);
    barrier();
    if (me == 0)
        take_unshadowed(pinned);
    barrier();
    bool chosen = (flags[me / 32] >> (me % 32) & 1) != 0;
    uint at = threads_before(chosen, count);
    if (chosen) {
        rows[at] = row;
        lengths[at] = length;
    }
    barrier();
}

/* As vs_far_candidate, but NONE for one that repeats an earlier one. */
uint far_candidate(uint place)
{
    uint span = min(args.count, TILE_ROWS), drawn = draw_hash(me, own) % span;
    uint first = min(max(place, span / 2) - span / 2, args.count - span);
    bool repeats = me >= FAR_CANDIDATES;
    [[unroll]] for (uint i = 0; i < FAR_CANDIDATES; i++)
        repeats = repeats || i < me && draw_hash(i, own) % span == drawn;
    return repeats ? NONE : WORD(args.heads, first + drawn);
}

void main()
{
    uint item, unused, next = 0, end = 0, pins = 0;
    find_cell(args.cells, item, unused);
    own = WORD(args.heads, args.first + item);
    uvec2 edges = advance(args.edges, own, 4 * args.degree);
    if (present(args.found)) {
        offer(me < args.k ? WORD(advance(args.found, item, 4 * args.k), me) : NONE, false);
        offer(far_candidate(args.first + item), false);
    } else {
        offer(me < args.degree ? WORD(edges, me) - 1 : NONE, false);
        next = WORD(args.offsets, own + 1);
        end = WORD(args.offsets, own + 2);
    }
    for (uint turn = 0; turn == 0 || next < end && turn < args.most_turns; turn++) {
        /* As far as a quarter of its edges go, a row takes each row whose nearest it is. */
        uint some = min(end - next, THREADS - 1 - count), more;
        if (some > 0) {
            uint edge = me < some ? WORD(args.order, next + me) : NONE;
            bool nearest = edge != NONE && edge % args.degree == 0;
            uint before = pins + threads_before(nearest, more);
            offer(edge != NONE ? edge / args.degree : NONE, nearest && before < args.degree / 4);
            pins += more;
            next += some;
        }
        choose();
    }
    if (me >= args.degree)
        return;
    WORD(edges, me) = (me < count ? rows[me] & ~PINNED : NONE) + uint(present(args.found));
    if (present(args.outputs)) {
        uint bits = me < count ? float_to_double(floatBitsToUint(lengths[me])).y >> 15 : 0;
        store_bits(advance(args.outputs, own * args.degree + me, 2u), F16, uvec2(bits, 0));
    }
}

#endif
