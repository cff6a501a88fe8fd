/* Converting and checking rows. Threads stride over the elements in row order. */
#pragma once

#include "common.cuh"

KERNEL __launch_bounds__(VS_THREADS) vs_store(const vs_store_args args)
{
    int64_t first = (int64_t)blockIdx.x * VS_THREADS + threadIdx.x;
    int step = gridDim.x * VS_THREADS;
    int64_t row = first / args.dim;
    int column = first % args.dim, row_step = step / args.dim, column_step = step % args.dim;
    uint32_t bad = VS_NO_BAD_ROW;

    for (int64_t element = first; element < args.elements; element += step) {
        float value = load_float(args.from, row, column);
        if (!isfinite(value))
            bad = min(bad, args.number + (uint32_t)row);
        if (args.to.type == VOISIN_TYPE_F32)
            row_of<float>(args.to, row)[column] = value;
        else if (args.to.type == VOISIN_TYPE_F64)
            row_of<double>(args.to, row)[column] = load_double(args.from, row, column);

        row += row_step;
        column += column_step;
        if (column >= args.dim) {
            column -= args.dim;
            row++;
        }
    }
    if (bad != VS_NO_BAD_ROW)
        atomicMin(args.first_bad, bad);
}
