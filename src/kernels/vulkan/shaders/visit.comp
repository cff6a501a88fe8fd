#version 460
/* Prepares the visits of a scan of grid codes: see VS_VISIT_CODES_AT. A team takes one query in one
 * of the lists that it probes, and each thread takes four consecutive dimensions at a time. Every
 * vector is divided by a power of two before its squares are summed. */
#extension GL_GOOGLE_include_directive : require
#define ARGS vs_vulkan_visit_args
#include "common.glsl"
#include "floats.glsl"
#include "grid.glsl"
#include "team.glsl"

const float HUGE = exp2(124.0);

Quads query;
Words origin;
float along = 1; /* For ip and cosine: the product of the query and the origin. */

/* Each gives four values from dimension j on, with zeros past the last. */
vec4 query_at(uint j)
{
    return uintBitsToFloat(query.at[j / 4]);
}

vec4 origin_at(uint j)
{
    uvec4 bits;
    [[unroll]] for (uint i = 0; i < 4; i++)
        bits[i] = j + i < dim ? origin.at[j + i] : 0;
    return uintBitsToFloat(bits);
}

vec4 residual_of(vec4 q, vec4 c)
{
    precise vec4 residual = q - (args.plain != 0 ? 1 : along) * c;
    return residual;
}

uint peak_of(vec4 values)
{
    uvec4 sizes = floatBitsToUint(values) & ~SIGN;
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

/* vs_grid_terms_of, for a residual that is within range. */
vec4 terms_of(float square, float norm, float size, float missed, vec2 norms)
{
    bool l2 = args.metric == L2;
    float twice = l2 ? 2 : 1, reach = args.caution * norm;
    vec3 terms = vec3(l2 ? square : 0, l2 ? 1 : -along, -twice * size);
    if (!l2 && args.plain != 0)
        terms.xy = vec2(-along, -1);
    if (args.caution >= 1) {
        float slack = args.sum_slack + 4 * args.rotation_slack;
        float moved = args.rotation_slack * (l2 ? norms.x + 3 * norms.y : 0) + exp2(-60.0);
        reach = max(norm, (missed + moved + exp2(-18.0) * norm) / QUERY_ERROR);
        reach = max(reach, l2 ? 0 : LEAST_RESIDUAL * norms.x) * (1 + slack);
        terms.x -= slack * terms.x + 2.5 * moved * (l2 ? norm : 0) + exp2(-100.0);
        terms.y -= l2 ? slack : 0;
    } else if (args.caution > 0) {
        float noise = USUAL_ROUNDING * args.rotation_slack, moved = l2 ? noise * norms.x : 0;
        reach += args.caution * moved / QUERY_ERROR;
        terms.x -= moved * (2 * args.caution * norm + moved);
        terms.y -= l2 ? 0 : 2 * noise * abs(along);
    }
    return vec4(terms, -twice * reach);
}

void main()
{
    uint list = join_team() ? WORD(args.probes, item) : NONE;
    dim = list == NONE ? 0 : dim;
    uvec2 record = advance(args.records, item / args.probe_count, args.record_bytes);
    Quads visit =
        Quads(advance(record, VS_QUERY_AT + item % args.probe_count * args.visit_quads, 16u));
    query = Quads(advance(record, args.rotated_at, 16u));
    origin = Words(advance(args.origins, list, 4 * args.dim));

    if (args.metric != L2) {
        float product = 0;
        for (uint j = 4 * lane; j < dim; j += 4 * LANES)
            product += dot(query_at(j), origin_at(j));
        along = team_sum(vec4(product)).x;
    }
    uvec3 peaks = uvec3(0);
    for (uint j = 4 * lane; j < dim; j += 4 * LANES) {
        vec4 q = query_at(j), c = origin_at(j);
        peaks = max(peaks, uvec3(peak_of(residual_of(q, c)), peak_of(q), peak_of(c)));
    }
    peaks = team_max(peaks.xyzz).xyz;
    ivec3 exponents = ivec3(scale_of(peaks.x), scale_of(peaks.y), scale_of(peaks.z));
    vec3 shrink = vec3(power_of_two(-exponents.x), power_of_two(-exponents.y),
                       power_of_two(-exponents.z));
    float size = uintBitsToFloat(peaks.x) * shrink.x / 127, inverse_size = size > 0 ? 1 / size : 0;

    /* The squared norms of the residual, the query, the origin, and what the codes miss. */
    vec4 squares = vec4(0);
    float total = 0;
    for (uint j = 4 * lane; j < dim; j += 4 * LANES) {
        vec4 q = query_at(j), c = origin_at(j);
        precise vec4 p = residual_of(q, c) * shrink.x;
        vec4 levels = clamp(roundEven(p * inverse_size), -127.0, 127.0), missed = p - size * levels;
        q *= shrink.y;
        c *= shrink.z;
        squares += vec4(dot(p, p), dot(q, q), dot(c, c), dot(missed, missed));
        total += dot(levels, vec4(1));
        uvec4 bytes = (uvec4(ivec4(levels)) & 0xff) << uvec4(0, 8, 16, 24);
        Words(visit).at[4 * VS_VISIT_CODES_AT + j / 4] = bytes.x | bytes.y | bytes.z | bytes.w;
    }
    squares = team_sum(squares);
    total = team_sum(vec4(total)).x;
    if (dim == 0 || lane != 0)
        return;

    uint square = times_power(squares.x, 2 * exponents.x);
    float grow = power_of_two(exponents.x);
    vec4 norms =
        sqrt(squares) * vec4(grow, power_of_two(exponents.y), power_of_two(exponents.z), grow);
    vec4 terms = terms_of(uintBitsToFloat(square), norms.x, size * grow, norms.w, norms.yz);
    bool overflows = !is_finite(max(peaks.x, peaks.y)) || square > magnitude(HUGE);
    visit.at[0] = floatBitsToUint(overflows ? vec4(args.caution > 0 ? 0 : HUGE, 0, 0, 0) : terms);
    visit.at[1] = uvec4(int(total) * (args.bits == 8 ? 1 : 1 - (1 << args.bits)), 0, 0, 0);
}
