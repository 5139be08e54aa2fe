// One launch of a shader.
#pragma once

#include "ambient/vulkan/record.h"

#include <cstring>

namespace ambient::vulkan {

constexpr uint32_t usual_threads = 256;

// The arguments are in the order of the shader's push constants, with the addresses first so that nothing is padded.
template <typename... Arguments>
void dispatch(const recorder &to, const variant &which, std::array<int, 3> workgroups, Arguments... arguments) {
    static_assert(((sizeof(Arguments) == 4 || sizeof(Arguments) == 8) && ...));
    static_assert((sizeof(Arguments) + ...) <= most_argument_bytes);
    uint8_t bytes[most_argument_bytes] = {}, *next = bytes;
    ((std::memcpy(next, &arguments, sizeof arguments), next += sizeof arguments), ...);
    const VkPipeline pipeline = to.card.pipeline(which);
    if (!to.commands) {
        return;
    }
    vkCmdBindPipeline(to.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdPushConstants(to.commands, to.card.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, uint32_t(next - bytes), bytes);
    vkCmdDispatch(to.commands, workgroups[0], workgroups[1], workgroups[2]);
}

template <typename... Constants> variant specialised(const shader &source, uint32_t threads, Constants... constants) {
    return {&source, threads, {uint32_t(constants)...}};
}

} // namespace ambient::vulkan
