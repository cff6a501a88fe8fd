#version 460
/* Makes int8 vectors of rows or of queries. A team takes one vector, and each thread takes four
 * consecutive dimensions at a time. With CENTRE, it finds the centre that is subtracted first. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_quantise_args
#include "common.glsl"
#include "floats.glsl"
#include "int8.glsl"

#if CENTRE

uint sampled(uint i, uint col)
{
    return to_ordered(
        WORD(advance(args.from.data, i * (args.rows / args.cells.cols), args.from.stride), col));
}

/* A dimension's centre is its median over some evenly spaced rows, or 0 for cosine. Each thread
 * ranks one row's value. */
void main()
{
    uint col, own, rank = 0;
    if (!find_cell(args.cells, col, own))
        return;
    uint value = sampled(own, col);
    for (uint i = 0; i < args.cells.cols; i++) {
        uint other = sampled(i, col);
        rank += uint(other < value || (other == value && i < own));
    }
    if (rank == args.cells.cols / 2)
        WORD(args.centre, col) = args.metric == COSINE ? 0 : from_ordered(value);
}

#else

#include "team.glsl"

const float BALANCE = exp2(-7.0), QUERY_ERROR = 1.25 * exp2(-7.0);
/* The range of a bounded vector's largest element. For l2 and for the rows of ip, a smaller one
 * counts as the least. */
const float LEAST_PEAK = exp2(-40.0), MOST_PEAK = exp2(40.0);

bool is_query, centred;

vec4 centre_at(uint j)
{
    return centred ? four_of(args.centre, j, dim) : vec4(0);
}

/* Magnitudes are compared as bits, because a difference may overflow. */
uint peak_of(vec4 values)
{
    uvec4 sizes = floatBitsToUint(values) & ~SIGN;
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

/* `square` and `missed` are the squared norms of the vector and of its error, in steps.
 * `centre_square` is the centre's. */
vec3 terms_of(float size, float square, float missed, float centre_square)
{
    float rounding = rounding_of(args.dim), norm = sqrt(square);
    float error = sqrt(missed) * (1 + rounding) + exp2(-19.0) * norm + exp2(-20.0);
    float reach = norm * (1 + rounding) + error;
    if (args.metric == L2) {
        float slack = ((BALANCE + 2 * rounding) * reach * reach + error * error / BALANCE) / 2;
        slack = slack * (1 + exp2(-10.0)) * size * size + TINY;
        return is_query ? vec3(size, 2 * slack, 0)
                        : vec3(size, slack - square * size * size / 2, 2 * slack);
    }
    if (is_query)
        return vec3((1 - exp2(-10.0)) / max(reach, error / QUERY_ERROR), 0, 0);
    size = args.metric == COSINE ? 1 / norm : size;
    float slack = size * (error + (QUERY_ERROR + 2 * rounding) * reach) * (1 + exp2(-10.0));
    slack += exp2(-21.0) * sqrt(centre_square) + exp2(-60.0);
    return vec3(size, slack, 2 * slack);
}

void main()
{
    join_team();
    is_query = args.are_queries != 0;
    centred = args.metric == L2 || (args.metric == IP && !is_query);
    uvec2 from = advance(args.from.data, item, args.from.stride);
    uvec2 to = advance(args.to, item, args.to_stride);
    uvec2 peaks = uvec2(0);
    for (uint j = 4 * lane; j < dim; j += 4 * LANES) {
        precise vec4 values = four_of(from, j, dim) - centre_at(j);
        peaks =
            max(peaks, uvec2(peak_of(centred ? values : four_of(from, j, dim)), peak_of(centre_at(j))));
    }
    peaks = team_max(peaks.xyxy).xy;
    uint least = floatBitsToUint(LEAST_PEAK), most = floatBitsToUint(MOST_PEAK);
    bool bounded =
        peaks.x <= most && (centred || peaks.x >= least) && (args.metric != IP || peaks.y <= most);
    float size = uintBitsToFloat(clamp(peaks.x, least, most)) / 127, inverse_size = 1 / size;

    vec4 squares = vec4(0);
    for (uint j = 4 * lane; dim != 0 && j < 16 * (quads_of(dim) - 1); j += 4 * LANES) {
        precise vec4 values = bounded ? (four_of(from, j, dim) - centre_at(j)) * inverse_size : vec4(0);
        vec4 levels = clamp(roundEven(values), -127.0, 127.0), missed = values - levels;
        vec4 centre = bounded && args.metric == IP ? centre_at(j) : vec4(0);
        squares.xyz += vec3(dot(values, values), dot(missed, missed), dot(centre, centre));
        uvec4 bytes = (uvec4(ivec4(levels)) & 0xff) << uvec4(0, 8, 16, 24);
        Words(to).at[4 + j / 4] = bytes.x | bytes.y | bytes.z | bytes.w;
    }
    squares = team_sum(squares);
    if (dim == 0 || lane != 0)
        return;

    vec3 terms =
        bounded ? terms_of(size, squares.x, squares.y, squares.z) : vec3(0, HUGE, 4 * HUGE);
    uint candidates = 0;
    if (is_query) {
        bool bad = present(args.bad) && Words(advance(args.bad, item, args.to_stride)).at[0] != 0;
        terms.z = bounded && !bad ? -HUGE : NEVER;
        candidates = bounded || bad ? 0 : NONE;
    }
    Quads(to).at[0] = uvec4(floatBitsToUint(terms), candidates);
}

#endif
