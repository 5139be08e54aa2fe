#include "ambient/server/report.h"

#include "ambient/cache/slots/settings.h"
#include "ambient/core/options.h"
#include "ambient/draft/vocabulary.h"
#include "ambient/graph/context.h"
#include "ambient/graph/footprint.h"
#include "ambient/text/tokenise.h"

#include <mutex>

namespace ambient {
namespace {

constexpr const char *feature_costs[] = {
#define AMBIENT_FEATURE(identifier, name, cost) cost,
#include "ambient/core/features.inc"
#undef AMBIENT_FEATURE
};

// Where the first is off, the code that would run the second is never reached. Causes come before their effects.
constexpr std::pair<feature, feature_set> needed_by[] = {
    {feature::state, only(feature::mask) | only(feature::sift) | only(feature::bundles)},
    {feature::checkpoints, only(feature::rooms)},
    {feature::draft_graph, draft_features},
    {feature::draft_chain, features_from(feature::draft_vocabulary, feature::draft_hand_over)},
    {feature::draft_fetch, only(feature::draft_hand_over)},
};

// Why a feature has nothing to do, or null.
const char *idleness(feature which, const served_contexts &served) {
    if ((only(which) & draft_features) && !served.drafts_with_mtp) {
        return "there is no MTP drafter";
    }
    switch (which) {
    case feature::checkpoints:
    case feature::rooms:
        return needs_checkpoints(served.model) ? nullptr : "the model is not a hybrid with whole attention";
    case feature::tokenise:
        return cuts_by_message(llama_model_get_vocab(llama_get_model(served.model)))
                   ? nullptr
                   : "the tokeniser is of another kind";
    case feature::draft_head:
        return llama_get_model(served.drafter) == llama_get_model(served.model) ? "the drafter is inside the model"
                                                                                : nullptr;
    case feature::draft_vocabulary:
        return draft_vocabulary::narrows(*llama_get_model(served.model))
                   ? nullptr
                   : "--spec-draft-vocab is 0, or most of the vocabulary";
    case feature::draft_copy:
        return options().copied_drafts > 0 ? nullptr : "--spec-draft-copy is 0";
    default:
        return nullptr;
    }
}

findings findings_of(const served_contexts &served) {
    findings all(/*logs*/ false);
    const findings &models = state_of(served.model)->features;
    const findings &drafters = served.drafts_with_mtp ? state_of(served.drafter)->features : models;
    const auto pass_on = [&](finding cause, feature_set effects) {
        if (cause.state == standing::off) {
            all.turn_off(effects, "", cause.why);
        } else if (cause.state == standing::unused) {
            all.leave_unused(effects, cause.why);
        }
    };
    for (size_t i = 0; i < feature_count; i++) {
        const feature which = feature(i);
        if (const char *why = idleness(which, served)) {
            all.leave_unused(only(which), why);
        }
        pass_on((only(which) & draft_features ? drafters : models).of(which), only(which));
    }
    all.allow(feature::checkpoints, served.checkpoint_obstacle);
    for (const auto &[cause, effects] : needed_by) {
        pass_on(all.of(cause), effects);
    }
    // These are parts of the ternary products.
    if (all.of(feature::gemm).state == standing::off) {
        pass_on(all.of(feature::matvec), features_from(feature::share, feature::fuse_gate));
    }
    if (served.drafts_with_mtp && all.of(feature::embedding).state == standing::off) {
        pass_on(all.of(feature::embedding), only(feature::draft_hand_over));
    }
    all.allow(feature::tokenise, served.has_projector ? "a projector is loaded" : nullptr);
    return all;
}

// Every text here is a literal or a device's name, and none needs escaping.
std::string member(const char *key, const std::string &text) { return "\"" + std::string(key) + "\":\"" + text + "\""; }
std::string truth(bool value) { return value ? "true" : "false"; }

std::string features_json(const findings &all) {
    constexpr const char *states[] = {"on", "off", "unused"};
    std::string list;
    for (size_t i = 0; i < feature_count; i++) {
        const finding found = all.of(feature(i));
        list += (i ? ",{" : "{") + member("name", feature_names[i]) + "," + member("state", states[int(found.state)]);
        if (found.state != standing::on) {
            list += "," + member("why", found.why);
        }
        if (found.state == standing::off) {
            list += ",\"asked\":" + truth(!enabled(feature(i))) + "," + member("cost", feature_costs[i]);
        }
        list += "}";
    }
    return list;
}

std::string memory_json(const std::vector<memory_item> &items) {
    std::string list;
    for (const memory_item &item : items) {
        list += (list.empty() ? "{" : ",{") + member("name", item.name) +
                ",\"device_bytes\":" + std::to_string(item.device_bytes) +
                ",\"host_bytes\":" + std::to_string(item.host_bytes) + "}";
    }
    return list;
}

// The route is registered before there is a server to own this.
struct {
    std::mutex mutex;
    std::weak_ptr<const context_state> subject; // gone while the server sleeps
    const char *device = nullptr;
    findings features{false};
    std::vector<memory_item> memory;
    bool exists = false;
} published;

} // namespace

unsigned findings_version(const served_contexts &served) {
    return state_of(served.model)->features.version() +
           (served.drafter ? state_of(served.drafter)->features.version() : 0);
}

unsigned publish_report(const served_contexts &served) {
    const std::shared_ptr<context_state> &state = state_of(served.model);
    const std::lock_guard<std::mutex> lock(published.mutex);
    published.subject = state;
    published.device = state->device ? ggml_backend_dev_name(state->device) : nullptr;
    published.features = findings_of(served);
    published.memory = footprint(served.model, served.drafter);
    published.exists = true;
    return findings_version(served);
}

server_http_res_ptr report_route(const server_http_req &) {
    auto answer = std::make_unique<server_http_res>();
    const std::lock_guard<std::mutex> lock(published.mutex);
    if (!published.exists) {
        answer->status = 404; // a router, which has no model of its own
        return answer;
    }
    answer->data = "{\"format\":1," + (published.device ? member("device", published.device) : "\"device\":null") +
                   ",\"rtx_occupancy\":" + truth(at_rtx_occupancy()) + ",\"features\":[" +
                   features_json(published.features) + "],\"memory\":[" +
                   (published.subject.expired() ? "" : memory_json(published.memory)) + "]}";
    return answer;
}

} // namespace ambient
