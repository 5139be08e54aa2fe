#include "ambient/api/protocols/ollama.h"

#include "common.h"
#include "ggml-cpp.h"

#include <sys/stat.h>

namespace ambient::api::ollama {
namespace {

// No route of upstream's tells it, and a server has one model.
const std::string &architecture(const document &properties) {
    static const std::string name = [&]() -> std::string {
        const gguf_context_ptr file(gguf_init_from_file(text_at(properties, "model_path").c_str(), {true, nullptr}));
        const int64_t key = file ? gguf_find_key(file.get(), "general.architecture") : -1;
        return key < 0 ? "" : gguf_get_val_str(file.get(), key);
    }();
    return name;
}

std::string modified_at(const document &properties) {
    struct stat file = {};
    stat(text_at(properties, "model_path").c_str(), &file);
    return timestamp(file.st_mtime);
}

document details(const document &model, const document &properties) {
    const document &facts = member(model, "meta");
    return {{"parent_model", ""},
            {"format", "gguf"},
            {"family", architecture(properties)},
            {"families", document::array({architecture(properties)})},
            {"parameter_size", string_format("%.1fB", facts.value("n_params", 0.0) / 1e9)},
            {"quantization_level", text_at(facts, "ftype")}};
}

// The server does not know its file's hash.
document entry(const document &model, const document &properties) {
    return {{"name", member(model, "id")},
            {"model", member(model, "id")},
            {"modified_at", modified_at(properties)},
            {"size", member(member(model, "meta"), "size")},
            {"digest", ""},
            {"details", details(model, properties)}};
}

const document &context_of(const document &properties) {
    return member(member(properties, "default_generation_settings"), "n_ctx");
}

} // namespace

document tags(const document &model, const document &properties) {
    return {{"models", document::array({entry(model, properties)})}};
}

document running(const document &model, const document &properties) {
    document loaded = entry(model, properties);
    // It stays loaded for as long as the server runs.
    loaded.update({{"expires_at", "2200-01-01T00:00:00Z"}, {"context_length", context_of(properties)}});
    return {{"models", document::array({loaded})}};
}

document shown(const document &model, const document &properties) {
    const std::string source = text_at(properties, "chat_template");
    document capabilities = document::array({"completion"});
    for (const auto &[name, is_had] :
         {std::pair{"tools", member(member(properties, "chat_template_caps"), "supports_tool_calls") == true},
          {"thinking", source.find("enable_thinking") != source.npos},
          {"vision", member(member(properties, "modalities"), "vision") == true}}) {
        if (is_had) {
            capabilities.push_back(name);
        }
    }
    // Clients size their conversations by this length, so it is the server's and not the model's.
    const document facts = {{"general.architecture", architecture(properties)},
                            {"general.parameter_count", member(member(model, "meta"), "n_params")},
                            {architecture(properties) + ".context_length", context_of(properties)}};
    return {{"modified_at", modified_at(properties)},
            {"template", source},
            {"parameters", "num_ctx " + to_text(context_of(properties))},
            {"details", details(model, properties)},
            {"model_info", facts},
            {"capabilities", capabilities}};
}

// Clients choose their features by this, so it is the release of Ollama whose API is served.
document version() { return {{"version", "0.12.0"}}; }

} // namespace ambient::api::ollama
