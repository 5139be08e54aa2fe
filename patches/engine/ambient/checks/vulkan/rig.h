// A Vulkan device of the checks' own, with memory and a queue.
#pragma once

#include "ambient/checks/card.h"
#include "ambient/vulkan/record.h"

#include <functional>
#include <memory>
#include <vector>

namespace ambient::checks {

class vulkan_rig {
  public:
    struct wishes {
        bool is_bare = false; // as the poorest device that the shaders run on
        bool wants_statistics = false;
    };

    // Takes the first device that GGML_VK_VISIBLE_DEVICES names, or else the likeliest to be a GPU. Throws if the
    // shaders cannot run there.
    explicit vulkan_rig(wishes wished);

    std::string description() const;

    // Each allocation is followed by bytes that must keep their value. Releasing one says whether they have.
    void *allocate(size_t bytes, side place);
    bool release(void *address);

    void copy_to_card(void *to, const void *from, size_t bytes);
    void copy_from_card(void *to, const void *from, size_t bytes);

    // Records what `work` adds, and then runs that so many times. Returns the least microseconds that it took.
    double run(const std::function<void(const vulkan::recorder &)> &work, int times = 1);

    vulkan::tiling tiles;
    std::unique_ptr<vulkan::device> card;

  private:
    struct allocation {
        VkBuffer buffer;
        VkDeviceMemory memory;
        size_t bytes;
    };

    VkInstance instance;
    VkPhysicalDevice physical;
    VkQueue queue;
    VkCommandBuffer commands;
    std::map<uint64_t, allocation> allocations; // by device address
    allocation staging;
    void *staged = nullptr;

    void prepare_to_run();
    allocation make_buffer(size_t bytes, VkMemoryPropertyFlags wanted);
    void copy_staged(const void *address, size_t bytes, bool to_card);
};

} // namespace ambient::checks
