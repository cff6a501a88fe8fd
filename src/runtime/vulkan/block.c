/* Allocations from the driver. */
#include "base/alloc.h"
#include "runtime/vulkan/gpu.h"

#define COHERENT (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)

/* The host reads memory that it does not cache many times more slowly. */
static int choose_type(const vs_card *card, uint32_t allowed, uint32_t flags)
{
    if (!(flags & VS_BUFFER_HOST_VISIBLE))
        return vs_card_memory_type(card, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    int cached = vs_card_memory_type(card, allowed, COHERENT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return cached >= 0 ? cached : vs_card_memory_type(card, allowed, COHERENT);
}

static size_t *held_with(vs_vulkan_gpu *gpu, const vs_block *block)
{
    return &gpu->held[gpu->card.memory.memoryTypes[block->type].heapIndex];
}

static VkResult create_buffer(vs_vulkan_gpu *gpu, vs_block *block, size_t size)
{
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
        .handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .pNext = block->flags & VOISIN_BUFFER_EXPORTABLE ? &external : NULL,
                               .size = size,
                               .usage = VS_BUFFER_USAGE};
    VkBuffer buffer;
    VkResult result = vs_vk.CreateBuffer(gpu->handle, &info, NULL, &buffer);
    if (result == VK_SUCCESS)
        block->buffer = buffer;
    return result;
}

static VkResult allocate(vs_vulkan_gpu *gpu, vs_block *block)
{
    const vs_card *card = &gpu->card;
    VkMemoryRequirements needs;
    vs_vk.GetBufferMemoryRequirements(gpu->handle, block->buffer, &needs);
    int type = choose_type(card, needs.memoryTypeBits, block->flags);
    if (type < 0)
        return VK_ERROR_FEATURE_NOT_PRESENT;
    block->type = (uint32_t)type;
    /* Drivers need check neither. Some would page a full heap out, and run a hundred times slower.
     */
    if (gpu->allocations >= card->limits.allocations)
        return VK_ERROR_TOO_MANY_OBJECTS;
    if (*held_with(gpu, block) + needs.size >
        card->memory.memoryHeaps[card->memory.memoryTypes[type].heapIndex].size)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;

    VkMemoryAllocateFlagsInfo addressed = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const void *chain = &addressed;
    VkMemoryDedicatedAllocateInfo dedicated = {.sType =
                                                   VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                               .pNext = chain,
                                               .buffer = block->buffer};
    chain = block->flags & VOISIN_BUFFER_DEDICATED ? &dedicated : chain;
    VkExportMemoryAllocateInfo exported = {.sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                           .pNext = chain,
                                           .handleTypes =
                                               VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    chain = block->flags & VOISIN_BUFFER_EXPORTABLE ? &exported : chain;
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = chain,
                                 .allocationSize = needs.size,
                                 .memoryTypeIndex = block->type};
    VkDeviceMemory memory;
    VkResult result = vs_vk.AllocateMemory(gpu->handle, &info, NULL, &memory);
    if (result != VK_SUCCESS)
        return result;
    block->memory = memory;
    block->allocated = needs.size;
    *held_with(gpu, block) += needs.size;
    gpu->allocations++;
    return VK_SUCCESS;
}

static VkResult fill(vs_vulkan_gpu *gpu, vs_block *block)
{
    VkResult result = create_buffer(gpu, block, block->size + (gpu->misaligns ? VS_ALIGNMENT : 0));
    if (result == VK_SUCCESS)
        result = allocate(gpu, block);
    if (result == VK_SUCCESS)
        result = vs_vk.BindBufferMemory(gpu->handle, block->buffer, block->memory, 0);
    if (result == VK_SUCCESS && block->flags & VS_BUFFER_HOST_VISIBLE)
        result =
            vs_vk.MapMemory(gpu->handle, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->host);
    if (result != VK_SUCCESS)
        return result;
    VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                      .buffer = block->buffer};
    block->address = vs_vk.GetBufferDeviceAddress(gpu->handle, &info);
    block->start = -block->address % VS_ALIGNMENT;
    return VK_SUCCESS;
}

static void empty(vs_vulkan_gpu *gpu, const vs_block *block)
{
    vs_vk.DestroyBuffer(gpu->handle, block->buffer, NULL);
    if (!block->memory)
        return;
    vs_vk.FreeMemory(gpu->handle, block->memory, NULL);
    *held_with(gpu, block) -= block->allocated;
    gpu->allocations--;
}

VkResult vs_block_create(vs_vulkan_gpu *gpu, size_t size, uint32_t flags, vs_block **out)
{
    vs_block *block = vs_calloc(1, sizeof *block);
    if (!block)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    *block = (vs_block){.flags = flags, .size = size};
    VkResult result = fill(gpu, block);
    /* A GPU's allocations begin on pages, and padding them would waste one each. */
    if (result == VK_SUCCESS && block->start && !gpu->misaligns) {
        gpu->misaligns = true;
        empty(gpu, block);
        *block = (vs_block){.flags = flags, .size = size};
        result = fill(gpu, block);
    }
    if (result != VK_SUCCESS) {
        vs_block_destroy(gpu, block);
        return result;
    }
    *out = block;
    return VK_SUCCESS;
}

void vs_block_destroy(vs_vulkan_gpu *gpu, vs_block *block)
{
    empty(gpu, block);
    free(block);
}
