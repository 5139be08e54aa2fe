// A stand-in for Vulkan's loader. Each line of FAKE_VULKAN is a device: its type as Vulkan numbers them, the GiB of its
// own heap, the free GiB of that, and its name. Each also has a heap of 16 GiB in the host's memory.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct chained {
    uint32_t type;
    void *next;
};

struct properties {
    struct chained chain;
    uint32_t api_version, driver_version, vendor, device, type;
    char name[256];
};

struct driver {
    struct chained chain;
    uint32_t id;
    char name[256], info[256];
};

struct memory {
    struct chained chain;
    uint32_t type_count, types[32][2], heap_count;
    struct {
        uint64_t size;
        uint32_t is_device_local;
    } heaps[16];
};

struct budget {
    struct chained chain;
    uint64_t allowed[16], used[16];
};

static struct device {
    unsigned type, gib, free_gib;
    char name[64];
} devices[8];

static int create_instance(const void *order, const void *allocator, void **instance) {
    (void)order, (void)allocator;
    *instance = devices;
    return 0;
}

static void destroy_instance(void) {}

static int enumerate(void *instance, uint32_t *count, struct device **listed) {
    (void)instance;
    const char *text = getenv("FAKE_VULKAN");
    int length = 0;
    *count = 0;
    for (struct device *each = devices; text && sscanf(text, "%u %u %u %63[^\n]%n", &each->type, &each->gib,
                                                       &each->free_gib, each->name, &length) == 4;
         each++, text += length, ++*count) {
        if (listed) {
            listed[*count] = each;
        }
    }
    return 0;
}

static void get_properties(const struct device *device, struct properties *found) {
    found->api_version = 1 << 22 | 3 << 12, found->type = device->type;
    strcpy(found->name, device->name);
    struct driver *driver = found->chain.next;
    strcpy(driver->name, "fake"),
        strcpy(driver->info, getenv("FAKE_VULKAN_DRIVER") ? getenv("FAKE_VULKAN_DRIVER") : "1");
}

static void get_memory(const struct device *device, struct memory *found) {
    found->heap_count = 2;
    found->heaps[0].size = (uint64_t)device->gib << 30, found->heaps[0].is_device_local = 1;
    found->heaps[1].size = (uint64_t)16 << 30;
    struct budget *budget = found->chain.next;
    budget->allowed[0] = (uint64_t)device->free_gib << 30, budget->allowed[1] = found->heaps[1].size;
}

typedef void (*function)(void);

function vkGetInstanceProcAddr(void *instance, const char *name) {
    (void)instance;
    return !strcmp(name, "vkCreateInstance")                       ? (function)create_instance
           : !strcmp(name, "vkDestroyInstance")                    ? (function)destroy_instance
           : !strcmp(name, "vkEnumeratePhysicalDevices")           ? (function)enumerate
           : !strcmp(name, "vkGetPhysicalDeviceProperties2")       ? (function)get_properties
           : !strcmp(name, "vkGetPhysicalDeviceMemoryProperties2") ? (function)get_memory
                                                                   : NULL;
}
