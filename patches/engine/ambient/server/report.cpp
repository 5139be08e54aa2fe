#include "ambient/server/report.h"

#include "ambient/cache/slots/settings.h"
#include "ambient/core/options.h"
#include "ambient/draft/rounds.h"
#include "ambient/draft/vocabulary.h"
#include "ambient/graph/context.h"
#include "ambient/graph/footprint.h"
#include "ambient/text/tokenise.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <mutex>

namespace ambient {
namespace {

using document = nlohmann::ordered_json;

// Those of both contexts, and what only the server can see.
findings findings_of(const served_contexts &served) {
    const llama_model *model = llama_get_model(served.model);
    findings all;
    all.meet(unless(served.drafts_with_mtp, obstacle::no_drafter));
    all.meet(unless(needs_checkpoints(served.model), obstacle::not_hybrid));
    all.meet(unless(cuts_by_message(llama_model_get_vocab(model)), obstacle::other_tokeniser));
    all.meet(unless(draft_vocabulary::narrows(*model, options().draft_vocabulary), obstacle::no_shortlist));
    all.meet(unless(options().copied_drafts > 0, obstacle::no_copies));
    all.meet(unless(enabled(feature::matvec) || enabled(feature::gemm), obstacle::products_disabled));
    all.meet(served.checkpoint_obstacle);
    all.meet(served.parking_obstacle);
    all.meet(unless(served.drafts_blocks, obstacle::no_block));
    all.include(state_of(served.model)->features);
    if (served.drafts_with_mtp) {
        all.meet(unless(llama_get_model(served.drafter) != model, obstacle::drafter_inside));
        all.include(state_of(served.drafter)->features);
    }
    return all;
}

document entry_of(feature which, finding found) {
    constexpr const char *states[] = {"on", "off", "unused"};
    document entry = {{"name", feature_table[int(which)].name}, {"state", states[int(found.state)]}};
    if (found.state != standing::on) {
        entry["why"] = found.why;
    }
    if (found.state == standing::off) {
        entry["asked"] = is_named(which);
        entry["cost"] = feature_table[int(which)].cost;
    }
    return entry;
}

// A copy, since making JSON of it is left to the thread that is asked.
struct drafting_state {
    draft_counts counts;
    std::map<round_kind, round_costs::curves> costs;
    bool are_costs_given;
    uint64_t remembered_tokens, shortlist, shortlist_tests, outside_shortlist;
};

document entry_of(const cost_curve &curve, const char *unit) {
    document points = document::array();
    for (const auto &[size, ms] : curve.measured()) {
        points.push_back({{unit, size}, {"ms", std::round(ms * 1000) / 1000}});
    }
    return points;
}

document entry_of(const drafting_state &state) {
    const draft_counts &counts = state.counts;
    document sources = document::object(), positions = document::array(), costs = document::array();
    for (size_t i = 0; i < draft_sources; i++) {
        sources[draft_source_names[i]] = counts.by_source[i];
    }
    for (size_t i = 0; i < counts.drafted.size() && counts.drafted[i] > 0; i++) {
        positions.push_back({{"drafted", counts.drafted[i]}, {"accepted", counts.accepted[i]}});
    }
    for (const auto &[kind, curves] : state.costs) {
        costs.push_back({{"sequences", kind.sequences},
                         {"context", kind.context},
                         {"passes", entry_of(curves.passes, "columns")},
                         {"chains", entry_of(curves.chains, "steps")}});
    }
    return {
        {"passes", counts.passes},
        {"tokens", counts.tokens},
        {"accepted_by_source", sources},
        {"by_position", positions},
        {"steps", {{"made", counts.steps_made}, {"tested", counts.steps_tested}, {"right", counts.steps_right}}},
        {"shortlist",
         {{"tokens", state.shortlist}, {"tested", state.shortlist_tests}, {"outside", state.outside_shortlist}}},
        {"remembered_tokens", state.remembered_tokens},
        {"costs_given", state.are_costs_given},
        {"costs", costs},
    };
}

// The route is registered before there is a server to own this.
struct {
    std::mutex mutex;
    std::weak_ptr<const context_state> subject; // gone while the server sleeps
    const char *device = nullptr;
    findings features;
    std::vector<memory_item> memory;
    std::optional<drafting_state> drafting;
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

void publish_drafting(const draft_rounds &rounds, const draft_vocabulary *shortlist) {
    const std::lock_guard<std::mutex> lock(published.mutex);
    published.drafting = {rounds.counts(),
                          rounds.costs().measured(),
                          rounds.costs().are_given(),
                          rounds.remembered_tokens(),
                          shortlist ? uint64_t(shortlist->size()) : 0,
                          shortlist ? shortlist->tested : 0,
                          shortlist ? shortlist->outside : 0};
}

server_http_res_ptr report_route(const server_http_req &) {
    auto answer = std::make_unique<server_http_res>();
    const std::lock_guard<std::mutex> lock(published.mutex);
    if (!published.exists) {
        answer->status = 404; // a router, which has no model of its own
        return answer;
    }
    document features = document::array(), memory = document::array();
    for (size_t i = 0; i < feature_count; i++) {
        features.push_back(entry_of(feature(i), published.features.of(feature(i))));
    }
    for (const memory_item &item : published.subject.expired() ? std::vector<memory_item>() : published.memory) {
        memory.push_back({{"name", item.name}, {"device_bytes", item.device_bytes}, {"host_bytes", item.host_bytes}});
    }
    const document report = {
        {"format", 1},
        {"device", published.device ? document(published.device) : document()},
        {"rtx_occupancy", at_rtx_occupancy()},
        {"features", features},
        {"memory", memory},
        {"drafts", published.drafting ? entry_of(*published.drafting) : document()},
    };
    answer->data = report.dump();
    return answer;
}

} // namespace ambient
