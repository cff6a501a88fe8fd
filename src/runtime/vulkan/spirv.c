/* Reads the declarations at the start of a SPIR-V image, to see whether a device can run it. */
#include "runtime/vulkan/spirv.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/status.h"

/* From the SPIR-V specification. */
#define HEADER_WORDS 5
#define VERSION_1_5 0x10500 /* The newest that Vulkan 1.2 takes. */
#define OP_ENTRY_POINT 15
#define OP_EXECUTION_MODE 16 /* Capabilities and entry points come before these. */
#define OP_CAPABILITY 17
#define OP_FUNCTION 54
#define MODEL_COMPUTE 5
#define COOPERATIVE_MATRICES 6022
#define OPERATION(instruction) (*(instruction)&0xffff)
#define LENGTH(instruction) (*(instruction) >> 16)

/* The SPIR-V capabilities that Voisin enables, and the feature that each needs; 0 for none. */
static const struct {
    uint32_t number, feature;
    const char *name;
} capabilities[] = {
    {0, 0, "Matrix"},
    {1, 0, "Shader"},
    {9, VS_VULKAN_FLOAT16, "Float16"},
    {10, VS_VULKAN_FLOAT64, "Float64"},
    {11, VS_VULKAN_INT64, "Int64"},
    {12, VS_VULKAN_ATOMIC64, "Int64Atomics"},
    {22, VS_VULKAN_INT16, "Int16"},
    {39, VS_VULKAN_INT8, "Int8"},
    {61, 0, "GroupNonUniform"},
    {62, VS_VULKAN_VOTE, "GroupNonUniformVote"},
    {63, VS_VULKAN_ARITHMETIC, "GroupNonUniformArithmetic"},
    {64, VS_VULKAN_BALLOT, "GroupNonUniformBallot"},
    {65, VS_VULKAN_SHUFFLE, "GroupNonUniformShuffle"},
    {4433, VS_VULKAN_STORAGE16, "StorageBuffer16BitAccess"},
    {4448, VS_VULKAN_STORAGE8, "StorageBuffer8BitAccess"},
    {5345, VS_VULKAN_MEMORY_MODEL, "VulkanMemoryModel"},
    {5346, VS_VULKAN_MEMORY_MODEL, "VulkanMemoryModelDeviceScope"},
    {5347, 0, "PhysicalStorageBufferAddresses"},
    {5357, VS_VULKAN_NVIDIA_MATRICES, "CooperativeMatrixNV"},
    {6018, VS_VULKAN_DOT_PRODUCTS, "DotProductInput4x8BitPacked"},
    {6019, VS_VULKAN_DOT_PRODUCTS, "DotProduct"},
    {COOPERATIVE_MATRICES, VS_VULKAN_MATRICES, "CooperativeMatrixKHR"},
};

/* Why a kernel cannot run, as words that follow its name in a message. Empty if it can run. */
typedef struct spirv_problem {
    char text[112];
} spirv_problem;

static void check_capability(uint32_t number, uint32_t features, spirv_problem *found)
{
    size_t i = 0;
    while (i < VS_COUNT(capabilities) && capabilities[i].number != number)
        i++;
    if (i == VS_COUNT(capabilities))
        snprintf(found->text, sizeof found->text,
                 "needs SPIR-V capability %u, which Voisin does not enable", number);
    else if (capabilities[i].feature & ~features)
        snprintf(found->text, sizeof found->text, "needs %s, which the device lacks",
                 capabilities[i].name);
}

/* Returns the instruction at word `*at`, and advances `*at` past it. Returns NULL where the
 * declarations end or are damaged. */
static const uint32_t *next_declaration(const voisin_image *image, size_t *at)
{
    const uint32_t *words = (const uint32_t *)image->data + *at;
    size_t left = image->size / sizeof *words - *at;
    if (!left || !LENGTH(words) || LENGTH(words) > left || OPERATION(words) == OP_EXECUTION_MODE ||
        OPERATION(words) == OP_FUNCTION)
        return NULL;
    *at += LENGTH(words);
    return words;
}

static bool has_entry_point(const voisin_image *image, const char *name)
{
    size_t at = HEADER_WORDS, name_bytes = strlen(name) + 1;
    for (const uint32_t *words; (words = next_declaration(image, &at));)
        if (OPERATION(words) == OP_ENTRY_POINT &&
            LENGTH(words) * sizeof *words >= 3 * sizeof *words + name_bytes &&
            words[1] == MODEL_COMPUTE && memcmp(&words[3], name, name_bytes) == 0)
            return true;
    return false;
}

static void check_image(const voisin_image *image, uint32_t features, spirv_problem *found)
{
    size_t at = HEADER_WORDS;
    for (const uint32_t *words; (words = next_declaration(image, &at));)
        if (OPERATION(words) == OP_CAPABILITY && LENGTH(words) == 2)
            check_capability(words[1], features, found);
    if (((const uint32_t *)image->data)[1] > VERSION_1_5)
        snprintf(found->text, sizeof found->text,
                 "is SPIR-V newer than 1.5. Compile it for Vulkan 1.2");
}

bool vs_spirv_needs_full_subgroups(const voisin_image *image)
{
    size_t at = HEADER_WORDS;
    for (const uint32_t *words; (words = next_declaration(image, &at));)
        if (OPERATION(words) == OP_CAPABILITY && LENGTH(words) == 2 &&
            words[1] == COOPERATIVE_MATRICES)
            return true;
    return false;
}

static bool group_fits(const voisin_kernel *kernel, const vs_vulkan_limits *limits)
{
    size_t invocations = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (kernel->threads[axis] > limits->threads[axis])
            return false;
        invocations = vs_size_mul(invocations, VS_MAX(kernel->threads[axis], 1));
    }
    return invocations <= limits->invocations;
}

voisin_status vs_spirv_choose(const voisin_module_params *module, const voisin_kernel *kernel,
                              const voisin_device_info *device, const vs_vulkan_limits *limits,
                              const voisin_image **out)
{
    spirv_problem last = {"has no SPIR-V image with an entry point of that name"};
    *out = NULL;
    for (size_t i = 0; i < module->image_count && !*out; i++) {
        const voisin_image *image = &module->images[i];
        if (image->kind != VOISIN_IMAGE_SPIRV || !has_entry_point(image, kernel->name))
            continue;
        spirv_problem found = {""};
        check_image(image, limits->features, &found);
        if (!group_fits(kernel, limits))
            snprintf(found.text, sizeof found.text,
                     "has too many threads in a group: the device takes %u, within %u x %u x %u",
                     limits->invocations, limits->threads[0], limits->threads[1],
                     limits->threads[2]);
        *out = *found.text ? NULL : image;
        last = found;
    }
    if (*out || kernel->optional)
        return VOISIN_OK;
    return vs_fail(VOISIN_ERROR_UNAVAILABLE, "%s (%s): kernel \"%s\" %s", device->name,
                   device->model, kernel->name, last.text);
}
