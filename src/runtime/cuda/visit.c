#include "runtime/cuda/gpu.h"

CUresult vs_cuda_enter(const voisin_device *device, vs_cuda_visit *visit)
{
    *visit = (vs_cuda_visit){
        .device = device, .forked = vs_cuda_forked(), .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    if (visit->forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    CUresult relaxed = vs_cu.capture_mode(&visit->mode);
    CUresult pushed = vs_cu.context_push(vs_gpu_of(device)->context);
    visit->relaxed = relaxed == CUDA_SUCCESS;
    visit->pushed = pushed == CUDA_SUCCESS;
    return visit->relaxed ? pushed : relaxed;
}

CUresult vs_cuda_leave(vs_cuda_visit *visit)
{
    CUcontext ours;
    CUresult popped = visit->pushed ? vs_cu.context_pop(&ours) : CUDA_SUCCESS;
    CUresult restored = visit->relaxed ? vs_cu.capture_mode(&visit->mode) : CUDA_SUCCESS;
    return popped != CUDA_SUCCESS ? popped : restored;
}

voisin_status vs_cuda_finish(vs_cuda_visit *visit, const char *doing, CUresult result)
{
    CUresult left = vs_cuda_leave(visit);
    const char *name = visit->device->info.name;
    if (visit->forked)
        return vs_cuda_fail_forked(name);
    return vs_cuda_check(name, doing, result != CUDA_SUCCESS ? result : left);
}
