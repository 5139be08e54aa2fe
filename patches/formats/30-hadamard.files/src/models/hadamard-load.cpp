#include "llama-hadamard.h"
#include "llama-impl.h"
#include "llama-model-loader.h"
#include "llama-model.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <regex>
#include <set>
#include <stdexcept>

namespace {

const std::string prefix = "prism.hadamard.";
const std::string embedding_name = "token_embd.weight";

// The rot tensor is dense: this many squared floats.
constexpr uint32_t max_block_size = 8192;

void require(bool holds, const std::string &rule) {
    if (!holds) {
        throw std::runtime_error("prism.hadamard: " + rule);
    }
}

class contract_keys {
  public:
    explicit contract_keys(const gguf_context *file) : file(file) {}

    bool has(const std::string &name) const { return gguf_find_key(file, (prefix + name).c_str()) >= 0; }

    uint32_t number(const std::string &name) const { return gguf_get_val_u32(file, find(name, GGUF_TYPE_UINT32)); }
    std::string text(const std::string &name) const { return gguf_get_val_str(file, find(name, GGUF_TYPE_STRING)); }
    bool flag(const std::string &name) const {
        return has(name) && gguf_get_val_bool(file, find(name, GGUF_TYPE_BOOL));
    }

    std::vector<int32_t> numbers(const std::string &name) const {
        const int64_t key = find_array(name, GGUF_TYPE_INT32);
        const auto *first = static_cast<const int32_t *>(gguf_get_arr_data(file, key));
        return {first, first + gguf_get_arr_n(file, key)};
    }

    std::vector<std::string> texts(const std::string &name) const {
        const int64_t key = find_array(name, GGUF_TYPE_STRING);
        std::vector<std::string> out;
        for (size_t i = 0; i < gguf_get_arr_n(file, key); i++) {
            out.push_back(gguf_get_arr_str(file, key, i));
        }
        return out;
    }

    // Whether the file has any key of the contract. Unknown ones are refused.
    bool any() const {
        static const std::set<std::string> known = {
            "version",     "block_size",  "transform",     "axis",        "sign_mode",           "weight_names",
            "sign_widths", "sign_values", "gdn_v_grouped", "tied_output", "inverse_weight_names"};
        bool found = false;
        for (int64_t i = 0; i < gguf_get_n_kv(file); i++) {
            const std::string key = gguf_get_key(file, i);
            if (key.rfind(prefix, 0) == 0) {
                require(known.count(key.substr(prefix.size())), "unknown key " + key);
                found = true;
            }
        }
        return found;
    }

  private:
    const gguf_context *file;

    int64_t find(const std::string &name, gguf_type type) const {
        require(has(name), name + " is missing");
        const int64_t key = gguf_find_key(file, (prefix + name).c_str());
        require(gguf_get_kv_type(file, key) == type, name + " must have type " + gguf_type_name(type));
        return key;
    }

    int64_t find_array(const std::string &name, gguf_type type) const {
        const int64_t key = find(name, GGUF_TYPE_ARRAY);
        require(gguf_get_arr_type(file, key) == type, name + " must have elements of type " + gguf_type_name(type));
        return key;
    }
};

struct contract {
    uint32_t block_size;
    std::map<int64_t, std::vector<float>> signs; // by width; empty in identity mode
    std::set<std::string> folded;
    bool rotated_embedding;
    bool tied_output;
    bool grouped_heads;
};

std::map<int64_t, std::vector<float>> read_signs(const contract_keys &keys, uint32_t block_size) {
    const std::string mode = keys.text("sign_mode");
    require(mode == "explicit" || mode == "identity", "unknown sign_mode " + mode);
    if (mode == "identity") {
        return {};
    }
    const std::vector<int32_t> widths = keys.numbers("sign_widths"), values = keys.numbers("sign_values");
    require(!widths.empty(), "sign_widths is empty");
    require(std::all_of(values.begin(), values.end(), [](int32_t v) { return v == 1 || v == -1; }),
            "sign_values must all be +1 or -1");
    std::map<int64_t, std::vector<float>> signs;
    auto next = values.begin();
    for (const int32_t width : widths) {
        require(width > 0 && width % block_size == 0, format("sign width %d is no multiple of block_size", width));
        require(!signs.count(width), format("sign width %d is listed twice", width));
        require(width <= values.end() - next, "sign_values is shorter than the sum of sign_widths");
        signs[width].assign(next, next + width);
        next += width;
    }
    require(next == values.end(), "sign_values is longer than the sum of sign_widths");
    return signs;
}

contract read_contract(const contract_keys &keys, bool has_head) {
    contract out;
    const uint32_t version = keys.number("version");
    require(version == 1 || version == 2, format("unknown version %u", version));
    require(keys.text("transform") == "normalized-sylvester-walsh-hadamard", "unknown transform");
    require(keys.text("axis") == "input-last-dimension", "unknown axis");
    out.block_size = keys.number("block_size");
    require(std::bitset<32>(out.block_size).count() == 1 && out.block_size <= max_block_size,
            format("block_size must be a power of two, at most %u", max_block_size));
    out.signs = read_signs(keys, out.block_size);
    out.grouped_heads = keys.flag("gdn_v_grouped");

    static const std::regex foldable(R"(output\.weight|blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ssm_out|)"
                                     R"(ffn_(gate|up|down)(_exps|_shexp)?|ffn_gate_up_exps)\.weight)");
    for (const std::string &name : keys.texts("weight_names")) {
        require(name.size() < GGML_MAX_NAME && std::regex_match(name, foldable), name + " cannot be folded");
        require(out.folded.insert(name).second, name + " is listed twice");
    }
    require(!out.folded.empty(), "weight_names is empty");

    const auto inverses =
        keys.has("inverse_weight_names") ? keys.texts("inverse_weight_names") : std::vector<std::string>();
    out.rotated_embedding = !inverses.empty();
    require(inverses.empty() || inverses == std::vector{embedding_name},
            "inverse_weight_names may only list " + embedding_name + ", once");

    out.tied_output = keys.flag("tied_output");
    require(out.tied_output == (version == 2), "tied_output must be true exactly in version 2");
    require(out.tied_output == (out.rotated_embedding && !has_head),
            "tied_output must be true exactly when a rotated embedding table also serves as the head");
    return out;
}

// Makes each rot and signs tensor once for each kind of buffer.
class constants {
  public:
    constants(const contract &terms, llama_hadamard_storage &storage, bool no_alloc)
        : terms(terms), storage(storage), no_alloc(no_alloc) {}

    llama_hadamard_transform transform(int64_t width, const ggml_tensor *beside) {
        const int64_t size = terms.block_size;
        llama_hadamard_transform out;
        out.rot = tensor(beside, format("prism.hadamard.%d", int(size)), size, size, [&](size_t i) {
            return (std::bitset<32>(i / size & i % size).count() % 2 ? -1.0f : 1.0f) / std::sqrt(float(size));
        });
        if (!terms.signs.empty()) {
            out.signs = tensor(beside, format("prism.hadamard.signs.%d", int(width)), width, 1,
                               [&](size_t i) { return terms.signs.at(width)[i]; });
        }
        return out;
    }

  private:
    const contract &terms;
    llama_hadamard_storage &storage;
    const bool no_alloc;
    std::map<std::pair<ggml_backend_buffer_type_t, std::string>, ggml_tensor *> made;

    template <typename Value>
    ggml_tensor *tensor(const ggml_tensor *beside, const std::string &name, int64_t width, int64_t rows, Value value) {
        const ggml_backend_dev_t device = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(beside->buffer));
        const ggml_backend_buffer_type_t type = !device || ggml_backend_buffer_is_host(beside->buffer)
                                                    ? ggml_backend_cpu_buffer_type()
                                                    : ggml_backend_dev_buffer_type(device);
        ggml_tensor *&out = made[{type, name}];
        if (out) {
            return out;
        }
        ggml_context_ptr ctx(ggml_init({ggml_tensor_overhead(), nullptr, true}));
        out = ggml_set_name(ggml_new_tensor_2d(ctx.get(), GGML_TYPE_F32, width, rows), name.c_str());
        ggml_backend_buffer_ptr buffer(no_alloc ? ggml_backend_buft_alloc_buffer(type, 0)
                                                : ggml_backend_alloc_ctx_tensors_from_buft(ctx.get(), type));
        require(buffer != nullptr, "out of memory for " + name);
        ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        out->buffer = buffer.get();
        if (!no_alloc) {
            std::vector<float> values(width * rows);
            for (size_t i = 0; i < values.size(); i++) {
                values[i] = value(i);
            }
            ggml_backend_tensor_set(out, values.data(), 0, ggml_nbytes(out));
        }
        storage.emplace_back(std::move(ctx), std::move(buffer));
        return out;
    }
};

void check_width(const contract &terms, const llama_model_loader &loader, const std::string &name) {
    const ggml_tensor *tensor = loader.get_tensor_meta(name.c_str());
    require(tensor, name + " is listed but not in the file");
    require(tensor->ne[0] % terms.block_size == 0, "the width of " + name + " is no multiple of block_size");
    require(terms.signs.empty() || terms.signs.count(tensor->ne[0]), "no sign vector has the width of " + name);
}

void group_heads(llama_hadamard_transform &transform, const llama_hparams &hparams, int64_t width) {
    const int64_t key_heads = hparams.ssm_n_group, value_heads = hparams.ssm_dt_rank;
    require(key_heads > 0 && value_heads > 0 && value_heads % key_heads == 0 && width % value_heads == 0,
            "gdn_v_grouped does not fit the numbers of heads");
    transform.perm_hd = width / value_heads;
    transform.perm_nk = key_heads;
    transform.perm_rep = value_heads / key_heads;
}

} // namespace

void llama_load_hadamard(llama_model &model, const llama_model_loader &loader) {
    const contract_keys keys(loader.metadata);
    if (!keys.any()) {
        return;
    }
    const contract terms = read_contract(keys, loader.get_tensor_meta("output.weight"));
    const std::set<llm_arch> architectures = {LLM_ARCH_LLAMA,  LLM_ARCH_QWEN3,     LLM_ARCH_QWEN3MOE,
                                              LLM_ARCH_QWEN35, LLM_ARCH_QWEN35MOE, LLM_ARCH_QWEN3NEXT};
    require(architectures.count(model.arch), std::string("not defined for architecture ") + llm_arch_name(model.arch));
    for (const std::string &name : terms.folded) {
        check_width(terms, loader, name);
    }

    constants made(terms, model.hadamard_storage, loader.no_alloc);
    const ggml_tensor *last_folded = model.tok_embd;
    for (const auto &[name, weight] : model.tensors_by_name) {
        if (terms.folded.count(name)) {
            llama_hadamard_transform transform = made.transform(weight->ne[0], weight);
            if (terms.grouped_heads && name.find(".ssm_out.") != std::string::npos) {
                group_heads(transform, model.hparams, weight->ne[0]);
            }
            model.hadamard_rotations[weight] = transform;
            last_folded = weight;
        }
    }
    if (terms.rotated_embedding) {
        check_width(terms, loader, embedding_name);
        model.hadamard_inverses[model.tok_embd] = made.transform(model.tok_embd->ne[0], last_folded);
    }
    if (terms.tied_output) {
        model.hadamard_rotations[model.output] = made.transform(model.output->ne[0], model.output);
    }
}
