// Vulkan's structures, results and lists, in fewer words.
#pragma once

#include <vulkan/vulkan_core.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace ambient::vulkan {

template <typename Structure> Structure blank(VkStructureType type, void *next = nullptr) {
    Structure structure = {};
    structure.sType = type, structure.pNext = next;
    return structure;
}

inline void require(VkResult result, const char *what) {
    if (result != VK_SUCCESS) {
        throw std::runtime_error("Vulkan gave error " + std::to_string(result) + " on " + what);
    }
}

// What one of Vulkan's enumerating functions lists. Each entry starts as `empty`.
template <typename Entry, typename Function, typename... Arguments>
std::vector<Entry> listed(Entry empty, Function list, Arguments... arguments) {
    uint32_t count = 0;
    require(list(arguments..., &count, nullptr), "counting a list");
    std::vector<Entry> all(count, empty);
    require(list(arguments..., &count, all.data()), "reading a list");
    return all;
}

} // namespace ambient::vulkan
