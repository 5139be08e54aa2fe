// A Vulkan device as the shaders see it: what it can do, and their compiled pipelines. Nothing here knows ggml.
#pragma once

#include <vulkan/vulkan_core.h>

#include <array>
#include <map>
#include <mutex>
#include <optional>

namespace ambient::vulkan {

// Of a cooperative product: m rows and n columns of sums over k.
struct matrix_shape {
    uint32_t m, n, k;
};

constexpr uint32_t least_shared_bytes = 32 << 10;

struct abilities {
    uint32_t lanes; // of a subgroup
    bool must_pin_lanes;
    uint32_t shared_bytes, most_threads;
    bool has_byte_dots;
    std::optional<matrix_shape> byte_matrices, half_matrices;
};

// Empty if the shaders cannot run there. The two flags say which extensions the logical device has switched on.
std::optional<abilities> abilities_of(VkInstance instance, VkPhysicalDevice physical, bool with_byte_dots,
                                      bool with_matrices);

struct shader {
    const char *name;
    const uint32_t *code;
    size_t bytes;
};

// A shader with the size of its workgroups, and its specialisation constants from the fourth on.
struct variant {
    const shader *source;
    uint32_t threads;
    std::array<uint32_t, 8> constants;

    bool operator<(const variant &other) const;
};

// Shaders take device addresses among their push constants, so they need no descriptors.
constexpr uint32_t most_argument_bytes = 128;

class device {
  public:
    device(VkDevice handle, const abilities &can, VkPipelineCreateFlags flags = 0);
    device(const device &) = delete;
    ~device();

    // Compiles it the first time. The driver keeps the result on disk for later starts.
    VkPipeline pipeline(const variant &wanted);

    const std::map<variant, VkPipeline> &pipelines() const { return compiled; }

    const VkDevice handle;
    const abilities can;
    const VkPipelineLayout layout;

  private:
    const VkPipelineCreateFlags flags;
    std::mutex mutex;
    std::map<variant, VkPipeline> compiled;
};

} // namespace ambient::vulkan
