#include "ambient/checks/vulkan/rig.h"

#include "ambient/vulkan/structures.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <stdexcept>

namespace ambient::checks {
namespace {

using vulkan::blank;
using vulkan::require;

constexpr size_t staging_bytes = 16 << 20;
constexpr VkMemoryPropertyFlags mappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
const std::vector<uint8_t> guard(256, 0xa5);

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties found;
    return vkGetPhysicalDeviceProperties(physical, &found), found;
}

VkPhysicalDevice choose_device(VkInstance instance) {
    auto all = vulkan::listed<VkPhysicalDevice>({}, vkEnumeratePhysicalDevices, instance);
    const char *named = std::getenv("GGML_VK_VISIBLE_DEVICES");
    const size_t index = named ? std::strtoul(named, nullptr, 10) : 0;
    if (index >= all.size()) {
        throw std::runtime_error("there is no Vulkan device number " + std::to_string(index) +
                                 "; is a driver installed?");
    }
    for (const VkPhysicalDeviceType type :
         {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU}) {
        std::stable_partition(all.begin(), named ? all.begin() : all.end(),
                              [&](VkPhysicalDevice each) { return properties_of(each).deviceType == type; });
    }
    return all[index];
}

uint32_t compute_family(VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = std::size(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    // As ggml does, it prefers a queue that draws nothing.
    const auto rank = [](const VkQueueFamilyProperties &each) {
        return std::pair(!(each.queueFlags & VK_QUEUE_COMPUTE_BIT), each.queueFlags & VK_QUEUE_GRAPHICS_BIT);
    };
    return uint32_t(std::min_element(families, families + count, [&](auto &a, auto &b) { return rank(a) < rank(b); }) -
                    families);
}

} // namespace

vulkan_rig::vulkan_rig(wishes wished) : tiles(vulkan::chosen_tiling()) {
    auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.apiVersion = VK_API_VERSION_1_2;
    auto start = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    start.pApplicationInfo = &application;
    require(vkCreateInstance(&start, nullptr, &instance), "starting; is a driver installed?");
    physical = choose_device(instance);

    // Each structure is filled with all that the device has, and then asks for it.
    auto newer = blank<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    auto older = blank<VkPhysicalDeviceVulkan11Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &newer);
    auto core = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &older);
    auto control = blank<VkPhysicalDeviceSubgroupSizeControlFeatures>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    auto dots = blank<VkPhysicalDeviceShaderIntegerDotProductFeatures>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES);
    auto matrices = blank<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    auto statistics = blank<VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
    const auto offered =
        vulkan::listed<VkExtensionProperties>({}, vkEnumerateDeviceExtensionProperties, physical, nullptr);
    std::vector<const char *> extensions;
    const auto take = [&](const char *name, auto &features) {
        const auto is_it = [&](const VkExtensionProperties &each) {
            return std::strcmp(each.extensionName, name) == 0;
        };
        if (std::any_of(offered.begin(), offered.end(), is_it)) {
            extensions.push_back(name);
            features.pNext = core.pNext, core.pNext = &features;
        }
    };
    take(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, control);
    if (!wished.is_bare) {
        take(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, dots);
        take(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);
    }
    if (wished.wants_statistics) {
        take(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME, statistics);
    }
    vkGetPhysicalDeviceFeatures2(physical, &core);
    core.features.robustBufferAccess = matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
    auto can = vulkan::abilities_of(instance, physical, dots.shaderIntegerDotProduct, matrices.cooperativeMatrix);
    if (!can) {
        throw std::runtime_error(std::string(properties_of(physical).deviceName) +
                                 " lacks what the shaders need; update its driver");
    }
    can->shared_bytes = wished.is_bare ? vulkan::least_shared_bytes : can->shared_bytes;

    const float priority = 1;
    auto queues = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queues.queueFamilyIndex = compute_family(physical), queues.queueCount = 1, queues.pQueuePriorities = &priority;
    auto order = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &core);
    order.queueCreateInfoCount = 1, order.pQueueCreateInfos = &queues;
    order.enabledExtensionCount = uint32_t(extensions.size()), order.ppEnabledExtensionNames = extensions.data();
    VkDevice handle;
    require(vkCreateDevice(physical, &order, nullptr, &handle), "opening the device");
    vkGetDeviceQueue(handle, queues.queueFamilyIndex, 0, &queue);
    card = std::make_unique<vulkan::device>(
        handle, *can, statistics.pipelineExecutableInfo ? VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR : 0);
}

// Not in the constructor, since a driver that only compiles for an absent card can do none of this.
void vulkan_rig::prepare_to_run() {
    const VkDevice handle = card->handle;
    auto pool = blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    pool.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, pool.queueFamilyIndex = compute_family(physical);
    auto buffers = blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    buffers.commandBufferCount = 1;
    require(vkCreateCommandPool(handle, &pool, nullptr, &buffers.commandPool), "making a command pool");
    require(vkAllocateCommandBuffers(handle, &buffers, &commands), "making a command buffer");
    staging = make_buffer(staging_bytes, mappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    require(vkMapMemory(handle, staging.memory, 0, staging_bytes, 0, &staged), "mapping memory");
}

std::string vulkan_rig::description() const {
    const vulkan::abilities &can = card->can;
    const auto named = [](const char *type, const std::optional<vulkan::matrix_shape> &shape) {
        return shape ? ", " + std::to_string(shape->m) + "x" + std::to_string(shape->n) + "x" +
                           std::to_string(shape->k) + type
                     : "";
    };
    return properties_of(physical).deviceName + (", subgroups of " + std::to_string(can.lanes)) +
           (can.has_byte_dots ? ", dot products" : "") + named(" matrices of int8", can.byte_matrices) +
           named(" matrices of F16", can.half_matrices);
}

vulkan_rig::allocation vulkan_rig::make_buffer(size_t bytes, VkMemoryPropertyFlags wanted) {
    allocation made = {VK_NULL_HANDLE, VK_NULL_HANDLE, bytes};
    auto order = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    order.size = bytes + guard.size();
    order.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                  VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    require(vkCreateBuffer(card->handle, &order, nullptr, &made.buffer), "making a buffer");
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(card->handle, made.buffer, &needs);
    VkPhysicalDeviceMemoryProperties kinds;
    vkGetPhysicalDeviceMemoryProperties(physical, &kinds);
    auto flags = blank<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    auto memory = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags);
    memory.allocationSize = needs.size;
    for (uint32_t &kind = memory.memoryTypeIndex; kind < kinds.memoryTypeCount; kind++) {
        if (needs.memoryTypeBits >> kind & 1 && (kinds.memoryTypes[kind].propertyFlags & wanted) == wanted) {
            require(vkAllocateMemory(card->handle, &memory, nullptr, &made.memory), "allocating memory");
            require(vkBindBufferMemory(card->handle, made.buffer, made.memory, 0), "binding memory");
            return made;
        }
    }
    // Cached memory is only faster to read.
    if (wanted & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) {
        return make_buffer(bytes, mappable);
    }
    throw std::runtime_error("the device has no memory of a kind that Vulkan promises");
}

void *vulkan_rig::allocate(size_t bytes, side place) {
    if (!staged) {
        prepare_to_run();
    }
    const allocation made =
        make_buffer(bytes, place == side::host ? mappable : VkMemoryPropertyFlags(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT));
    auto which = blank<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
    which.buffer = made.buffer;
    const uint64_t address = vkGetBufferDeviceAddress(card->handle, &which);
    allocations[address] = made;
    copy_to_card(reinterpret_cast<void *>(address + bytes), guard.data(), guard.size());
    return reinterpret_cast<void *>(address);
}

bool vulkan_rig::release(void *address) {
    const allocation held = allocations.at(reinterpret_cast<uint64_t>(address));
    std::vector<uint8_t> after(guard.size());
    copy_from_card(after.data(), static_cast<uint8_t *>(address) + held.bytes, after.size());
    allocations.erase(reinterpret_cast<uint64_t>(address));
    vkDestroyBuffer(card->handle, held.buffer, nullptr);
    vkFreeMemory(card->handle, held.memory, nullptr);
    return after == guard;
}

void vulkan_rig::copy_staged(const void *address, size_t bytes, bool to_card) {
    const auto &found = *std::prev(allocations.upper_bound(reinterpret_cast<uint64_t>(address)));
    const uint64_t offset = reinterpret_cast<uint64_t>(address) - found.first;
    const VkBufferCopy region = {to_card ? 0 : offset, to_card ? offset : 0, bytes};
    const VkBuffer theirs = found.second.buffer;
    run([&](const vulkan::recorder &) {
        vkCmdCopyBuffer(commands, to_card ? staging.buffer : theirs, to_card ? theirs : staging.buffer, 1, &region);
    });
}

void vulkan_rig::copy_to_card(void *to, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += staging_bytes) {
        const size_t piece = std::min(bytes - done, staging_bytes);
        std::memcpy(staged, static_cast<const uint8_t *>(from) + done, piece);
        copy_staged(static_cast<uint8_t *>(to) + done, piece, true);
    }
}

void vulkan_rig::copy_from_card(void *to, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += staging_bytes) {
        const size_t piece = std::min(bytes - done, staging_bytes);
        copy_staged(static_cast<const uint8_t *>(from) + done, piece, false);
        std::memcpy(static_cast<uint8_t *>(to) + done, staged, piece);
    }
}

double vulkan_rig::run(const std::function<void(const vulkan::recorder &)> &work, int times) {
    const auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    require(vkBeginCommandBuffer(commands, &begin), "starting to record");
    work({*card, tiles, commands});
    const VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                 VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, nullptr, 0,
                         nullptr);
    require(vkEndCommandBuffer(commands), "recording");
    auto submission = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submission.commandBufferCount = 1, submission.pCommandBuffers = &commands;
    std::chrono::duration<double, std::micro> least(INFINITY);
    for (int time = 0; time < times; time++) {
        const auto start = std::chrono::steady_clock::now();
        require(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE), "submitting");
        require(vkQueueWaitIdle(queue), "running a shader");
        least = std::min<decltype(least)>(least, std::chrono::steady_clock::now() - start);
    }
    return least.count();
}

} // namespace ambient::checks
