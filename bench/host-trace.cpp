// Records when the server is inside some of its own functions and of CUDA's. Loaded with LD_PRELOAD, it writes lines of
// "start end name", in nanoseconds, to the file named by AMBIENT_TRACE. Unlike CUPTI, it slows no launch.
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

long now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void record(long start, const char *name) {
    static std::FILE *const trace = [] {
        static char buffer[32 << 20];
        std::FILE *file = std::fopen(std::getenv("AMBIENT_TRACE"), "a");
        std::setvbuf(file, buffer, _IOFBF, sizeof buffer);
        return file;
    }();
    std::fprintf(trace, "%ld %ld %s\n", start, now(), name);
}

} // namespace

// Only for functions whose arguments and result all travel in integer registers.
#define TRACE(symbol)                                                                                                  \
    extern "C" long symbol(long a, long b, long c, long d, long e, long f) {                                           \
        static const auto real = reinterpret_cast<decltype(&symbol)>(dlsym(RTLD_NEXT, #symbol));                       \
        const long start = now(), result = real(a, b, c, d, e, f);                                                     \
        record(start, #symbol);                                                                                        \
        return result;                                                                                                 \
    }

TRACE(_Z24common_speculative_draftP18common_speculative)
TRACE(_Z26common_speculative_processP18common_speculativeRK11llama_batch)
TRACE(_Z21common_sampler_sampleP14common_samplerP13llama_contextib)
TRACE(_ZN16llm_graph_result10set_inputsEPK12llama_ubatch)
TRACE(_ZNK11llama_model11build_graphERK16llm_graph_params)
TRACE(_ZNK22llama_kv_cache_context17set_input_kq_maskEP11ggml_tensorPK12llama_ubatchb)
TRACE(_Z27common_chat_templates_applyPK21common_chat_templatesRK28common_chat_templates_inputs)
TRACE(_ZN7ambient19tokenise_by_messageEPK11llama_vocabRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEbb)
TRACE(_Z19common_sampler_initPK11llama_modelR22common_params_sampling)
TRACE(_ZN7ambient16checkpoint_store7restoreEiRKSt10shared_ptrIKNS_6prefixEEb)
TRACE(_ZN13llama_context6decodeERK11llama_batch)
TRACE(llama_memory_seq_rm)
TRACE(ggml_backend_sched_alloc_graph)
TRACE(ggml_backend_sched_graph_compute_async)
TRACE(ggml_backend_graph_compute_async)
TRACE(cudaGraphExecUpdate)
TRACE(cudaGraphInstantiate)
TRACE(cudaGraphLaunch)
TRACE(cudaMemcpyAsync)
TRACE(cudaStreamSynchronize)
