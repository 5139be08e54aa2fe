// Decodes seeded tokens a fixed number at a time, as a verify step does, and writes their logits to a file.
#include "llama.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

// From llama-server's own variables.
static ggml_type cache_type(const char *variable) {
    const char *name = std::getenv(variable);
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
        if (name && std::string(name) == ggml_type_name(type)) {
            return type;
        }
    }
    return GGML_TYPE_F16;
}

int main(int argc, char **argv) {
    if (argc < 5) {
        std::fprintf(stderr, "usage: %s MODEL TOKENS WIDTH LOGITS_FILE [LORA]\n", argv[0]);
        return 2;
    }
    const int count = std::stoi(argv[2]), width = std::stoi(argv[3]);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    llama_context_params params = llama_context_default_params();
    params.n_ctx = count;
    params.type_k = cache_type("LLAMA_ARG_CACHE_TYPE_K"), params.type_v = cache_type("LLAMA_ARG_CACHE_TYPE_V");
    params.n_rs_seq = 3;
    params.n_threads = params.n_threads_batch = 1;
    llama_context *context = model ? llama_init_from_model(model, params) : nullptr;
    if (!context) {
        return 1;
    }
    if (argc > 5) {
        llama_adapter_lora *adapter = llama_adapter_lora_init(model, argv[5]);
        float scale = 1;
        if (!adapter || llama_set_adapters_lora(context, &adapter, 1, &scale) != 0) {
            return 1;
        }
    }

    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::ofstream logits(argv[4], std::ios::binary);
    llama_batch batch = llama_batch_init(width, 0, 1);
    for (int first = 0; first < count; first += width) {
        batch.n_tokens = std::min(width, count - first);
        for (int i = 0; i < batch.n_tokens; i++) {
            batch.token[i] = 300 + (first + i) * 7919 % 3000;
            batch.pos[i] = first + i;
            batch.n_seq_id[i] = batch.logits[i] = 1;
            batch.seq_id[i][0] = 0;
        }
        if (llama_decode(context, batch) != 0) {
            return 1;
        }
        const float *rows = llama_get_logits(context);
        logits.write(reinterpret_cast<const char *>(rows), sizeof(float) * vocabulary * batch.n_tokens);
    }
    llama_batch_free(batch);
    llama_free(context);
    llama_model_free(model);
}
