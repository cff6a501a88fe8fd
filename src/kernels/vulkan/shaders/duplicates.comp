#version 460
/* Takes surplus duplicates out of a scan's set of allowed rows: see duplicates.c. Each thread takes
 * one word of the set.
 *
 * A row's hash picks two slots of a table. A slot has the hash of the last sampled row that came,
 * how many such rows had the hash of the one before, an "original", and `need` "witnesses": copies
 * of the original that have low ids. Rows are held as their numbers plus 1, so zero means none. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_duplicates_args
#include "common.glsl"
#include "element.glsl"
#include "hash.glsl"

const uint LATEST = 0, REPEATS = 1, ORIGINAL = 2;
const uint FEWEST_REPEATS = 3; /* That give a slot an original. */
const uint MOST_TRIES = 4;     /* To replace a witness. */

layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Slot { uint at[]; };

uint row_bytes = args.stored.cols * size_of(args.stored.type);
bool in_quads = (row_bytes | args.stored.data.x | args.stored.stride.x) % 16 == 0;
uint pieces = in_quads ? row_bytes / 16 : args.stored.cols;

/* A quad of a row, or else one element. */
uvec4 piece_of(uint row, uint i)
{
    if (in_quads)
        return Quads(advance(args.stored.data, row, args.stored.stride)).at[i];
    uint type = args.stored.type;
    uvec2 bits = load_bits(address_of(args.stored, row, i), type);
    return uvec4(bits.x << (32 - 8 * min(size_of(type), 4)), bits.y, 0, 0);
}

/* A copy must be in the same lists, so that the same queries visit it. */
uvec2 lists_of(uint row)
{
    return uvec2(present(args.labels) ? WORD(args.labels, row) : 0,
                 present(args.spills) ? WORD(args.spills, row) : 0);
}

uvec4 stir(uvec4 hashes, uvec4 piece)
{
    hashes = (hashes + piece) * 0x9e3779b1u;
    return hashes ^ hashes >> 15;
}

/* Identical rows have the same int8 terms, and other rows seldom do. */
uint hash_of(uint row)
{
    uvec4 hashes = uvec4(0, 0, lists_of(row));
    if (present(args.int8_rows))
        hashes += Quads(advance(args.int8_rows, row, args.int8_bytes)).at[0];
    for (uint i = 0; !present(args.int8_rows) && i < pieces; i++)
        hashes = stir(hashes, piece_of(row, i));
    return draw_hash(draw_hash(hashes.x, hashes.y), draw_hash(hashes.z, hashes.w));
}

Slot slot_at(uint hash, uint which)
{
    return Slot(advance(args.slots, multiply32(draw_hash(which, hash), args.slot_count).y,
                        4 * (VS_WITNESSES_AT + args.need)));
}

/* The second slot serves the rows that lost the first to some other original. */
Slot slot_of(uint row)
{
    uint hash = hash_of(row), original = slot_at(hash, 0).at[ORIGINAL];
    return slot_at(hash, uint(original != 0 && hash_of(max(original, 1) - 1) != hash));
}

bool are_identical(uint a, uint b)
{
    bool same = lists_of(a) == lists_of(b);
    for (uint i = 0; same && i < pieces; i++)
        same = piece_of(a, i) == piece_of(b, i);
    return same;
}

uvec2 rank_of(uint row)
{
    return flip_sign(id_of(args.ids, row));
}

#if SAMPLE

/* Samples one row, and finds the originals: rows whose hash keeps coming back. */
void work(uint word, uint allowed)
{
    uint turn = draw_hash(0, word) >> 27, turned = allowed >> turn | allowed << 1 << (31 - turn);
    if (allowed == 0)
        return;
    uint row = 32 * word + (turn + findLSB(turned)) % 32, hash = hash_of(row);
    [[unroll]] for (uint which = 0; which < 2; which++) {
        Slot slot = slot_at(hash, which);
        if (atomicExchange(slot.at[LATEST], hash) == hash &&
            atomicAdd(slot.at[REPEATS], 1) >= FEWEST_REPEATS - 1) {
            atomicExchange(slot.at[ORIGINAL], row + 1);
            atomicOr(Words(args.found).at[0], 1);
        }
    }
}

#elif WITNESS

/* A copy competes for one of the places, so witnesses are different rows. Any copy is a valid
 * witness, and so one that loses a race may give up. */
void compete(Slot slot, uint row)
{
    uint place = VS_WITNESSES_AT + draw_hash(1, row) % args.need, held = slot.at[place];
    for (uint tries = 0; tries < MOST_TRIES; tries++) {
        bool better = held == 0 || less64(rank_of(row), rank_of(max(held, 1) - 1));
        uint was = better ? atomicCompSwap(slot.at[place], held, row + 1) : held;
        tries = was == held ? MOST_TRIES : tries;
        held = was;
    }
}

/* Leaves in the set the copies of originals. */
void work(uint word, uint allowed)
{
    uint copies = 0;
    for (uint left = Words(args.found).at[0] != 0 ? allowed : 0; left != 0; left &= left - 1) {
        uint row = 32 * word + findLSB(left);
        Slot slot = slot_of(row);
        uint original = slot.at[ORIGINAL];
        if (original != 0 && are_identical(row, original - 1)) {
            copies |= left & -left;
            compete(slot, row);
        }
    }
    WORD(args.set, word) = copies;
}

#else

/* Leaves in the set the allowed rows, but for the copies that come after all their witnesses. */
void work(uint word, uint allowed)
{
    uvec2 known = uvec2(0), last;
    for (uint left = WORD(args.set, word); left != 0; left &= left - 1) {
        uint row = 32 * word + findLSB(left);
        Slot slot = slot_of(row);
        last = uvec2(slot) == known ? last : uvec2(0);
        for (uint i = 0; uvec2(slot) != known && i < args.need; i++) {
            uint witness = Words(slot).at[VS_WITNESSES_AT + i];
            uvec2 rank = witness == 0 ? uvec2(NONE) : rank_of(max(witness, 1) - 1);
            last = less64(last, rank) ? rank : last;
        }
        known = uvec2(slot);
        allowed &= less64(last, rank_of(row)) ? ~(left & -left) : NONE;
    }
    WORD(args.set, word) = allowed;
}

#endif

void main()
{
    uint word, unused;
    if (!find_cell(args.cells, word, unused))
        return;
    uint left = args.rows - 32 * word, real = left < 32 ? (1u << left) - 1 : NONE;
    work(word, real & (present(args.allowed) ? WORD(args.allowed, word) : NONE));
}
