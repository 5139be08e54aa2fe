// Records when each kernel and copy ran, inside CUDA graphs too. CUDA loads this library when CUDA_INJECTION64_PATH
// names it, and it writes lines of "start end name", in nanoseconds, to the file named by AMBIENT_TRACE.
#include <cupti.h>

#include <cstdio>
#include <cstdlib>

namespace {

std::FILE *trace;

void CUPTIAPI provide(uint8_t **buffer, size_t *size, size_t *most_records) {
    *size = 32 << 20;
    *buffer = static_cast<uint8_t *>(std::malloc(*size));
    *most_records = 0;
}

void CUPTIAPI consume(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t filled) {
    for (CUpti_Activity *record = nullptr; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            const auto *kernel = reinterpret_cast<const CUpti_ActivityKernel9 *>(record);
            std::fprintf(trace, "%lu %lu %s\n", kernel->start, kernel->end, kernel->name);
        } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
            const auto *copy = reinterpret_cast<const CUpti_ActivityMemcpy5 *>(record);
            std::fprintf(trace, "%lu %lu memcpy\n", copy->start, copy->end);
        }
    }
    std::fflush(trace);
    std::free(buffer);
}

} // namespace

extern "C" int InitializeInjection() {
    trace = std::fopen(std::getenv("AMBIENT_TRACE"), "a");
    cuptiActivityRegisterCallbacks(provide, consume);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
    return 1;
}
