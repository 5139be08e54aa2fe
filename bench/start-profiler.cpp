// Loaded with LD_PRELOAD, this starts the profiler once the server replays its rounds, which is after the prompt.
#include <dlfcn.h>

extern "C" int cudaGraphLaunch(void *graph, void *stream) {
    constexpr int launches_before = 60;
    static const auto real = reinterpret_cast<decltype(&cudaGraphLaunch)>(dlsym(RTLD_NEXT, "cudaGraphLaunch"));
    static int launches = 0;
    if (++launches == launches_before) {
        reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "cudaProfilerStart"))();
    }
    return real(graph, stream);
}
