#include "runtime/cuda/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/status.h"

vs_cuda_api vs_cu;

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t started_in;

static voisin_status load_symbols(void)
{
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {
#define SYMBOL(field, declared, exported) {exported, offsetof(vs_cuda_api, field)},
        VS_CUDA_SYMBOLS(SYMBOL)
#undef SYMBOL
    };
    /* Never closed: the driver has threads and exit handlers of its own. */
    static void *library;
    if (!library)
        library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "cuda: no NVIDIA driver (%s). Install one, or use the cpu device",
                       dlerror());
    for (size_t i = 0; i < VS_COUNT(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                           "cuda: the NVIDIA driver is too old: it has no %s. Update it",
                           symbols[i].name);
        memcpy((char *)&vs_cu + symbols[i].offset, &address, sizeof address);
    }
    return VOISIN_OK;
}

static voisin_status start(void)
{
    VS_TRY(load_symbols());
    int version = 0;
    VS_TRY(vs_cuda_check("cuda", "asking the driver's version", vs_cu.driver_version(&version)));
    if (version / 1000 < CUDA_VERSION / 1000)
        return vs_fail(
            VOISIN_ERROR_UNAVAILABLE,
            "cuda: the driver supports CUDA %d.%d, and this build needs %d.0. Update the "
            "driver, or build with CUDA %d",
            version / 1000, version % 1000 / 10, CUDA_VERSION / 1000, version / 1000);

    CUresult result = vs_cu.init(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                       "cuda: the driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
    voisin_status status = vs_cuda_check("cuda", "starting the driver", result);
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        vs_set_message("%s. Was this process forked from one that used CUDA?", voisin_last_error());
    return status == VOISIN_ERROR_DEVICE ? VOISIN_ERROR_UNAVAILABLE : status;
}

voisin_status vs_cuda_start(void)
{
    if (vs_cuda_forked())
        return vs_cuda_fail_forked("cuda");
    pthread_mutex_lock(&start_lock);
    voisin_status status = started_in ? VOISIN_OK : start();
    if (status == VOISIN_OK)
        started_in = getpid();
    pthread_mutex_unlock(&start_lock);
    return status;
}

bool vs_cuda_forked(void)
{
    return started_in && started_in != getpid();
}

voisin_status vs_cuda_fail_forked(const char *device)
{
    return vs_fail(VOISIN_ERROR_UNAVAILABLE,
                   "%s: CUDA was started before this process was forked, and does not survive a "
                   "fork. Spawn the process instead, or use the cpu device",
                   device);
}

voisin_status vs_cuda_check(const char *device, const char *doing, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return VOISIN_OK;
    const char *name = NULL;
    if (vs_cu.error_name(result, &name) != CUDA_SUCCESS || !name)
        name = "an unknown error";
    bool full = result == CUDA_ERROR_OUT_OF_MEMORY;
    return vs_fail(full ? VOISIN_ERROR_MEMORY : VOISIN_ERROR_DEVICE, "%s: %s%s: %s (%d)", device,
                   full ? "out of memory " : "", doing, name, (int)result);
}
