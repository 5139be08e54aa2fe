#include "ambient/vulkan/device.h"

#include "ambient/vulkan/structures.h"

#include <algorithm>
#include <tuple>

namespace ambient::vulkan {
namespace {

// The largest shape that the shaders' tiles are multiples of.
std::optional<matrix_shape> matrices_of(VkInstance instance, VkPhysicalDevice physical, VkComponentTypeKHR factors,
                                        VkComponentTypeKHR sums, uint32_t lanes) {
    const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    const auto all = listed(
        blank<VkCooperativeMatrixPropertiesKHR>(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR), list, physical);
    const auto divides = [](uint32_t size, uint32_t whole) { return size >= 8 && whole % size == 0; };
    std::optional<matrix_shape> best;
    for (const auto &each : all) {
        const bool fits = each.scope == VK_SCOPE_SUBGROUP_KHR && each.AType == factors && each.BType == factors &&
                          each.CType == sums && each.ResultType == sums && !each.saturatingAccumulation &&
                          divides(each.MSize, std::min(16u, lanes)) && divides(each.NSize, std::min(16u, lanes)) &&
                          divides(each.KSize, 32);
        if (fits && (!best || each.MSize * each.NSize * each.KSize > best->m * best->n * best->k)) {
            best = {each.MSize, each.NSize, each.KSize};
        }
    }
    return best;
}

VkPipelineLayout layout_for(VkDevice handle) {
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, most_argument_bytes};
    auto wanted = blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
    wanted.pushConstantRangeCount = 1, wanted.pPushConstantRanges = &range;
    VkPipelineLayout layout;
    require(vkCreatePipelineLayout(handle, &wanted, nullptr, &layout), "making a pipeline layout");
    return layout;
}

} // namespace

std::optional<abilities> abilities_of(VkInstance instance, VkPhysicalDevice physical, bool with_byte_dots,
                                      bool with_matrices) {
    auto control = blank<VkPhysicalDeviceSubgroupSizeControlFeatures>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    auto newer =
        blank<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &control);
    auto older = blank<VkPhysicalDeviceVulkan11Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &newer);
    auto core = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &older);
    vkGetPhysicalDeviceFeatures2(physical, &core);
    auto sizes = blank<VkPhysicalDeviceSubgroupSizeControlProperties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    auto subgroups =
        blank<VkPhysicalDeviceSubgroupProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, &sizes);
    auto all = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups);
    vkGetPhysicalDeviceProperties2(physical, &all);

    // Narrow subgroups leave each thread the most registers. Below 16 lanes, Intel's cards would idle.
    abilities can = {};
    can.lanes = std::min(std::max(16u, sizes.minSubgroupSize), sizes.maxSubgroupSize);
    can.must_pin_lanes = sizes.minSubgroupSize != sizes.maxSubgroupSize;
    can.shared_bytes = all.properties.limits.maxComputeSharedMemorySize;
    can.most_threads = std::min({all.properties.limits.maxComputeWorkGroupInvocations, 1024u,
                                 can.must_pin_lanes ? can.lanes * sizes.maxComputeWorkgroupSubgroups : 1024u});
    can.has_byte_dots = with_byte_dots;

    constexpr VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const bool pins = control.subgroupSizeControl && sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    const bool has_subgroups = control.computeFullSubgroups && (pins || !can.must_pin_lanes) && can.lanes >= 8 &&
                               can.lanes <= 64 && (subgroups.supportedOperations & operations) == operations;
    const bool has_types = core.features.shaderInt64 && core.features.shaderInt16 && newer.shaderInt8 &&
                           older.storageBuffer16BitAccess && newer.storageBuffer8BitAccess;
    if (!has_subgroups || !has_types || !newer.bufferDeviceAddress || can.shared_bytes < least_shared_bytes ||
        can.most_threads < 256) {
        return std::nullopt;
    }
    if (with_matrices && newer.vulkanMemoryModel && newer.shaderFloat16) {
        can.byte_matrices =
            matrices_of(instance, physical, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR, can.lanes);
        can.half_matrices =
            matrices_of(instance, physical, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, can.lanes);
    }
    return can;
}

bool variant::operator<(const variant &other) const {
    return std::tie(source, threads, constants) < std::tie(other.source, other.threads, other.constants);
}

device::device(VkDevice handle, const abilities &can, VkPipelineCreateFlags flags)
    : handle(handle), can(can), layout(layout_for(handle)), flags(flags) {}

device::~device() {
    for (const auto &each : compiled) {
        vkDestroyPipeline(handle, each.second, nullptr);
    }
    vkDestroyPipelineLayout(handle, layout, nullptr);
}

VkPipeline device::pipeline(const variant &wanted) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (const auto found = compiled.find(wanted); found != compiled.end()) {
        return found->second;
    }
    std::vector<uint32_t> values = {can.lanes, wanted.threads, wanted.threads};
    values.insert(values.end(), wanted.constants.begin(), wanted.constants.end());
    std::vector<VkSpecializationMapEntry> entries;
    for (uint32_t id = 0; id < values.size(); id++) {
        entries.push_back({id, id * uint32_t(sizeof(uint32_t)), sizeof(uint32_t)});
    }
    const VkSpecializationInfo constants = {uint32_t(entries.size()), entries.data(), values.size() * sizeof(uint32_t),
                                            values.data()};
    auto lanes = blank<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    lanes.requiredSubgroupSize = can.lanes;
    auto code = blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
    code.pCode = wanted.source->code, code.codeSize = wanted.source->bytes;

    auto order = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    order.flags = flags, order.layout = layout;
    order.stage = blank<VkPipelineShaderStageCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                         can.must_pin_lanes ? &lanes : nullptr);
    order.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    order.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT, order.stage.pName = "main";
    order.stage.pSpecializationInfo = &constants;
    require(vkCreateShaderModule(handle, &code, nullptr, &order.stage.module), wanted.source->name);
    VkPipeline made = VK_NULL_HANDLE;
    const VkResult result = vkCreateComputePipelines(handle, VK_NULL_HANDLE, 1, &order, nullptr, &made);
    vkDestroyShaderModule(handle, order.stage.module, nullptr);
    require(result, wanted.source->name);
    return compiled[wanted] = made;
}

} // namespace ambient::vulkan
