/* Rotating rows, and converting between rotated rows and grid codes, as kernels/grid.h specifies.
 * Each warp takes one row. */
#pragma once

#include "common.cuh"
#include "kernels/cuda/grid_args.h"

namespace grid
{

INLINE float lanes_total(float value, int lanes = 32)
{
    for (int step = lanes / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

INLINE void flip(float *x, int dim, int round)
{
    for (int j = lane_id(); j < dim; j += 32)
        x[j] = vs_rotation_flips(round, j) ? -x[j] : x[j];
    __syncwarp();
}

/* Pairs that are less than a warp apart are exchanged by shuffles. */
INLINE void hadamard(float *x, int size)
{
    float gain = 1 / sqrtf((float)size);
    for (int first = 0; first < size; first += 32) {
        int j = first + lane_id();
        float value = j < size ? x[j] * gain : 0;
        for (int gap = 1; gap < min(size, 32); gap *= 2) {
            float other = __shfl_xor_sync(ALL_LANES, value, gap);
            value = j & gap ? other - value : value + other;
        }
        if (j < size)
            x[j] = value;
    }
    for (int gap = 32; gap < size; gap *= 2) {
        for (int pair = lane_id(); pair < size / 2; pair += 32) {
            int low = 2 * pair - (pair & (gap - 1));
            float a = x[low], b = x[low + gap];
            x[low] = a + b;
            x[low + gap] = a - b;
        }
    }
    __syncwarp();
}

INLINE void mix_halves(float *x, int dim)
{
    for (int j = lane_id(), half = (dim + 1) / 2; j < dim / 2; j += 32) {
        float a = x[j], b = x[j + half];
        x[j] = (a + b) * CUDART_SQRT_HALF_F;
        x[j + half] = (a - b) * CUDART_SQRT_HALF_F;
    }
    __syncwarp();
}

/* Writes the rotation of `gain` times a row. */
INLINE void rotate(vs_grid grid, const vs_cuda_matrix &from, int row, double gain, bool inverse,
                   float *to)
{
    __shared__ float short_rows[VS_WARPS][VS_GRID_SHORT_DIM];
    int dim = grid.dim, size = 1 << vs_rotation_log(dim);
    float *x = dim <= VS_GRID_SHORT_DIM ? short_rows[threadIdx.x / 32] : to;
    for (int j = lane_id(); j < dim; j += 32)
        x[j] = gain == 1 ? load_float(from, row, j) : (float)(load_double(from, row, j) * gain);
    __syncwarp();
    for (int i = 0; i < VS_ROTATION_ROUNDS && grid.rotates; i++) {
        int round = inverse ? VS_ROTATION_ROUNDS - 1 - i : i;
        if (!inverse)
            flip(x, dim, round);
        else if (size < dim)
            mix_halves(x, dim);
        hadamard(x + round % 2 * (dim - size), size);
        if (inverse)
            flip(x, dim, round);
        else if (size < dim)
            mix_halves(x, dim);
    }
    for (int j = lane_id(); j < dim && x != to; j += 32)
        to[j] = x[j];
}

/* 2^exponent, for an exponent of a normal float32. */
INLINE float power_of_two(int exponent)
{
    return __int_as_float((exponent + 127) << 23);
}

/* The sums of r * v and of v * v, where v is the levels of the residual r. */
INLINE float2 fit(vs_grid grid, const float *r, float inverse_step)
{
    float along = 0, square = 0;
    for (int j = lane_id(); j < grid.dim; j += 32) {
        float level = 2 * vs_grid_code(grid.bits, r[j], inverse_step) + 1 - (1 << grid.bits);
        along = fmaf(r[j], level, along);
        square = fmaf(level, level, square);
    }
    return {lanes_total(along), lanes_total(square)};
}

/* Writes the codes, and returns the squared norm of r - scale * v. */
INLINE float pack(vs_grid grid, const float *r, float inverse_step, float scale, uint32_t *words)
{
    int per_word = 32 / grid.bits;
    float missed = 0;
    for (int first = 0; first < grid.dim; first += 32) {
        int j = first + lane_id();
        uint32_t word = 0;
        if (j < grid.dim) {
            int code = vs_grid_code(grid.bits, r[j], inverse_step);
            float error = fmaf(-scale, 2 * code + 1 - (1 << grid.bits), r[j]);
            missed = fmaf(error, error, missed);
            word = (uint32_t)code << vs_grid_shift(grid.bits, j);
        }
        for (int gap = 1; gap < per_word; gap *= 2)
            word |= __shfl_xor_sync(ALL_LANES, word, gap);
        if (j < grid.dim && j % per_word == 0)
            words[j / per_word] = word;
    }
    return lanes_total(missed);
}

} // namespace grid

KERNEL __launch_bounds__(VS_THREADS) vs_grid_rotate(const vs_cuda_rotate_args args)
{
    int row = thread_number() / 32;
    if (row >= args.count)
        return;
    double square = 0;
    for (int j = lane_id(); args.unit && j < args.grid.dim; j += 32)
        square = fma(load_double(args.from, row, j), load_double(args.from, row, j), square);
    square = args.unit ? lanes_sum(square, 32) : 1;
    double gain = !args.unit ? 1 : square > 0 ? 1 / sqrt(square) : 0;
    grid::rotate(args.grid, args.from, row, gain, args.inverse, row_of<float>(args.to, row));
}

/* Each lane reads and writes only its own columns of the row. */
KERNEL __launch_bounds__(VS_THREADS) vs_grid_encode_rows(const vs_cuda_coding_args args)
{
    using namespace grid;
    int row = thread_number() / 32, dim = args.grid.dim, bits = args.grid.bits;
    if (row >= args.count)
        return;
    float *r = row_of<float>(args.values, row);
    const float *origin = args.origins + (size_t)args.labels[row] * dim;
    float offset = 0, peak = 0, largest = 0, square = 0;
    for (int j = lane_id(); j < dim && !args.l2; j += 32)
        offset = fmaf(args.grid.plain ? r[j] - origin[j] : r[j], origin[j], offset);
    offset = lanes_total(offset);
    for (int j = lane_id(); j < dim; j += 32) {
        largest = fmaxf(largest, fmaxf(fabsf(r[j]), fabsf(origin[j])));
        r[j] = fmaf(vs_grid_subtracts(args.grid, args.l2) ? -1 : -offset, origin[j], r[j]);
        peak = fmaxf(peak, fabsf(r[j]));
    }
    peak = lanes_max(peak, 32);
    largest = lanes_max(largest, 32);
    int exponent = min(max((__float_as_int(peak) >> 23) - 127, -100), 100);
    float unit = power_of_two(exponent), down = power_of_two(-exponent);
    for (int j = lane_id(); j < dim; j += 32) {
        r[j] *= down;
        square = fmaf(r[j], r[j], square);
    }
    square = lanes_total(square);
    if (!(sqrtf(square) * unit <= VS_GRID_LARGEST &&
          fabsf(offset) <= vs_grid_largest_offset(args.grid)) ||
        (args.l2 && largest > 0 && largest < VS_GRID_SMALLEST)) {
        atomicMin(args.first_bad, row);
        return;
    }

    float2 best = {0, 1};
    float inverse_step = 0, spread = sqrtf(square / dim);
    for (int i = 0; i < vs_grid_tries(bits) && peak > 0; i++) {
        float tried = 1 / vs_grid_step(bits, i, spread, peak * down);
        float2 sums = fit(args.grid, r, tried);
        if (i == 0 || sums.x * sums.x * best.y > best.x * best.x * sums.y)
            best = sums, inverse_step = tried;
    }
    float scale = vs_grid_scale(vs_grid_pack(peak > 0 ? square / best.x * unit : 0, 0));
    uint32_t *words = row_of<uint32_t>(args.codes, row);
    float missed = sqrtf(pack(args.grid, r, inverse_step, scale * down, words)) * unit;
    float error = vs_grid_row_error(args.grid, args.l2, missed, scale * sqrtf(best.y), offset);
    if (lane_id() == 0) {
        words[vs_grid_words(args.grid)] = __float_as_uint(args.l2 ? square * unit * unit : offset);
        words[vs_grid_words(args.grid) + 1] = vs_grid_pack(scale, error);
    }
}

KERNEL __launch_bounds__(VS_THREADS) vs_grid_decode_rows(const vs_cuda_coding_args args)
{
    int at = thread_number() / 32, bits = args.grid.bits;
    if (at >= args.count)
        return;
    int row = args.indices ? args.indices[at] : at;
    const uint32_t *words = row_of<uint32_t>(args.codes, row);
    const float *origin = args.origins + (size_t)args.labels[row] * args.grid.dim;
    float offset = vs_grid_subtracts(args.grid, args.l2)
                       ? 1
                       : __uint_as_float(words[vs_grid_words(args.grid)]);
    float scale = vs_grid_scale(words[vs_grid_words(args.grid) + 1]);
    for (int j = lane_id(); j < args.grid.dim; j += 32) {
        int code = words[j * bits / 32] >> vs_grid_shift(bits, j) & ((1 << bits) - 1);
        row_of<float>(args.values, at)[j] =
            fmaf(scale, 2 * code + 1 - (1 << bits), offset * origin[j]);
    }
}
