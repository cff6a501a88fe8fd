/* Loads the shared library named by the argument as an interpreter loads a plugin, searches on the
 * CPU, and unloads it under a thread that still has a message to free. */
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <voisin/voisin.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: not true: %s\n", __LINE__, #condition);                      \
            exit(EXIT_FAILURE);                                                                    \
        }                                                                                          \
    } while (0)

#define CALL(function, ...) ((__typeof__(function) *)symbol(#function))(__VA_ARGS__)

static void *library;

static void *symbol(const char *name)
{
    void *address = dlsym(library, name);
    EXPECT(address);
    return address;
}

static int entries_in(const char *path)
{
    DIR *folder = opendir(path);
    EXPECT(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static bool driver_is_loaded(void)
{
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) ||
           dlopen("libvulkan.so.1", RTLD_LAZY | RTLD_NOLOAD);
}

static void *fail_then_unload(void *unused)
{
    voisin_device *device;
    EXPECT(CALL(voisin_device_open, "abacus", NULL, &device) == VOISIN_ERROR_INVALID);
    EXPECT(dlclose(library) == 0);
    return unused;
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    int threads = entries_in("/proc/self/task"), files = entries_in("/proc/self/fd");
    library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    EXPECT(library);
    EXPECT(entries_in("/proc/self/task") == threads && entries_in("/proc/self/fd") == files);
    EXPECT(!driver_is_loaded());
    volatile float tiny = 0x1p-140f;
    EXPECT(tiny * 2 > 0 && fegetround() == FE_TONEAREST);

    const float points[] = {0, 10, 1};
    int64_t ids[3] = {0};
    voisin_knn_params params = {.base = voisin_array_f32(points, 3, 1),
                                .k = 1,
                                .exclude_self = true,
                                .out_ids = voisin_array_i64(ids, 3, 1)};
    voisin_device *device;
    EXPECT(CALL(voisin_device_open, "cpu", NULL, &device) == VOISIN_OK);
    EXPECT(CALL(voisin_knn, device, &params) == VOISIN_OK);
    EXPECT(ids[0] == 2 && ids[1] == 2 && ids[2] == 0);
    CALL(voisin_device_release, device);
    EXPECT(!driver_is_loaded());

    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, fail_then_unload, NULL) == 0);
    EXPECT(pthread_join(thread, NULL) == 0);
    return EXIT_SUCCESS;
}
