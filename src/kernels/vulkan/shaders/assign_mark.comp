#version 460
/* The int8 screen of `assign`. A workgroup multiplies 128 points by a range of centroids. With
 * MAXIMA it finds each point's highest lower bound. Otherwise it marks the centroids whose upper
 * bounds reach that.
 *
 * Scores are tested where they lie, in the cooperative matrices. The terms of the points and of the
 * centroids are loaded as matrices of the same type, with a stride of 0, so that their elements
 * match. Each element gathers 32 scores, PART centroids apart, into one word. Only those words go
 * to the points' own threads. */
#extension GL_GOOGLE_include_directive : require
#include "matrices.glsl"
#define ARGS vs_vulkan_assign_args
#include "common.glsl"
#include "int8.glsl"
#include "int8_product.glsl"

const uint TOGETHER = THREADS / CHUNK; /* The vectors that the workgroup loads at once. */
const uint WIDE = PART / N;            /* The matrices across a part. */

/* The steps, and then the points' thresholds or the centroids' biases. */
shared uint point_terms[2 * THREADS], row_terms[2 * ROWS];

Sums point_steps[DOWN], thresholds[DOWN], words[DOWN * WIDE];

uint pieces = (quads_of(args.dim) - 1) * (16 / PIECE_BYTES);

uvec2 vector_at(uvec2 vectors, uint i)
{
    return advance(vectors, i, 16 * quads_of(args.dim));
}

/* The threads past the last point repeat it, and write nothing. */
uvec2 point_at(uint i)
{
    return vector_at(args.points, min(gl_WorkGroupID.x * THREADS + i, args.count - 1));
}

/* This thread's share of the next chunk, which is loaded while the last one is multiplied. */
uvec4 fetched[ROWS / TOGETHER], fetched_terms;

void fetch(uint first, uint done)
{
    uint piece = min(done + me % CHUNK, pieces - 1), last = args.end - 1;
    [[unroll]] for (uint i = 0; i < ROWS / TOGETHER; i++)
        fetched[i] =
            load_piece(vector_at(args.rows, min(first + i * TOGETHER + me / CHUNK, last)), piece);
    fetched_terms = Quads(vector_at(args.rows, min(first + me % ROWS, last))).at[0];
}

void stage(uint first, uint done)
{
    uint piece = me % CHUNK;
    barrier();
    if (first == args.first || pieces > CHUNK) {
        [[unroll]] for (uint i = 0; i < THREADS; i += TOGETHER)
            staged[(i + me / CHUNK) * PITCH + piece] =
                load_piece(point_at(i + me / CHUNK), min(done + piece, pieces - 1));
    }
    [[unroll]] for (uint i = 0; i < ROWS / TOGETHER; i++)
        staged[ROWS_AT + (i * TOGETHER + me / CHUNK) * PITCH + piece] = fetched[i];
    vec4 terms = uintBitsToFloat(fetched_terms);
#if MAXIMA
    terms.y -= terms.z;
#endif
    terms.xy = first + me % ROWS < args.end ? terms.xy : vec2(0, -2 * HUGE);
    row_terms[me] = floatBitsToUint(me < ROWS ? terms.x : terms.y);
    barrier();
}

void test_part(uint part, int bit)
{
    [[unroll]] for (uint n = 0; n < WIDE; n++) {
        Sums steps, biases;
        coopMatLoad(steps, row_terms, part * PART + n * N, 0, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(biases, row_terms, ROWS + part * PART + n * N, 0,
                    gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (uint m = 0; m < DOWN; m++) {
            [[unroll]] for (uint i = 0; i < steps.length(); i++) {
                float sum = float(sums[m * ACROSS + part * WIDE + n][i]);
                float score = fma(sum * intBitsToFloat(steps[i]), intBitsToFloat(point_steps[m][i]),
                                  intBitsToFloat(biases[i]));
                int word = words[m * WIDE + n][i];
#if MAXIMA
                word = floatBitsToInt(max(intBitsToFloat(word), score));
#else
                word = score >= intBitsToFloat(thresholds[m][i]) ? word | bit : word;
#endif
                words[m * WIDE + n][i] = word;
            }
        }
    }
}

void clear_words(int value)
{
    [[unroll]] for (uint i = 0; i < DOWN * WIDE; i++)
        words[i] = Sums(value);
}

/* Afterwards four_sums(0, i) gives this thread the words of its own point. */
void share_words()
{
    [[unroll]] for (uint i = 0; i < DOWN * WIDE; i++)
        sums[i / WIDE * ACROSS + i % WIDE] = words[i];
    barrier();
    share_sums(0, true);
}

/* Goes through the centroids from `first` to below `end`. The parts are written out, because
 * NVIDIA's compiler does not unroll so long a loop. */
void screen(uint first, uint end)
{
    int bit = 1;
    do {
        uint done = 0;
        clear_sums();
        do {
            bool last = done + CHUNK >= pieces;
            stage(first, done);
            fetch(last ? first + ROWS : first, last ? 0 : done + CHUNK);
            multiply_chunk(min(pieces - done, CHUNK));
        } while ((done += CHUNK) < pieces);
        test_part(0, bit);
        test_part(1, bit << 1);
        test_part(2, bit << 2);
        test_part(3, bit << 3);
        bit <<= ROWS / PART;
    } while ((first += ROWS) < end);
}

void main()
{
    uint point = gl_WorkGroupID.x * THREADS + me;
    vec4 terms = uintBitsToFloat(Quads(point_at(me)).at[0]);
    point_terms[me] = floatBitsToUint(terms.x);
    point_terms[THREADS + me] = floatBitsToUint(threshold_below(terms.z, terms.y));
    fetch(args.first, 0);
    barrier();
    [[unroll]] for (uint m = 0; m < DOWN; m++) {
        coopMatLoad(point_steps[m], point_terms, first_own + m * M, 0,
                    gl_CooperativeMatrixLayoutColumnMajor);
        coopMatLoad(thresholds[m], point_terms, THREADS + first_own + m * M, 0,
                    gl_CooperativeMatrixLayoutColumnMajor);
    }
#if MAXIMA
    clear_words(floatBitsToInt(-HUGE));
    screen(args.first, args.end);
    share_words();
    vec4 best = vec4(args.first == 0 ? -HUGE : terms.z);
    [[unroll]] for (uint i = 0; i < PART / 4; i++)
        best = max(best, intBitsToFloat(four_sums(0, i)));
    if (point < args.count)
        Words(point_at(me)).at[WORD_THRESHOLD] = floatBitsToUint(highest(best));
#else
    Pairs list = Pairs(advance(args.marks, min(point, args.count - 1), args.list_bytes));
    uint earlier = args.first != 0 && point < args.count ? WORD(args.labels, point) : NONE;
    uint listed = uint(earlier != NONE), marked = listed, first = args.first;
    if (earlier != NONE)
        list.at[1] = uvec2(earlier, 1);
    do {
        clear_words(0);
        screen(first, min(first + VS_ASSIGN_SPAN, args.end));
        share_words();
        [[unroll]] for (uint i = 0; i < PART / 4; i++) {
            ivec4 four = four_sums(0, i);
            [[unroll]] for (uint j = 0; j < 4; j++) {
                if (four[j] != 0 && point < args.count)
                    list.at[++listed] = uvec2(first + 4 * i + j, four[j]);
                marked += bitCount(four[j]);
            }
        }
    } while ((first += VS_ASSIGN_SPAN) < args.end);
    if (point < args.count)
        list.at[0] = uvec2(listed, marked);
#endif
}
