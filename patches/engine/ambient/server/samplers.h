// Makes a request's samplers on its own thread. A grammar or a list of words can take long, and other slots would wait.
#pragma once

#include "ambient/text/constraint.h"
#include "ambient/text/header-list.h"
#include "sampling.h"
#include "server-http.h"
#include "server-task.h"

#include <algorithm>

namespace ambient {

// Upstream aborts on the first of these, and takes quadratic time on the decoding thread for the second.
inline void check_sampling(const common_params_sampling &params) {
    for (const common_grammar_trigger &trigger : params.grammar_triggers) {
        if (uint32_t(trigger.type) > COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN_FULL) {
            throw std::invalid_argument("grammar_triggers has a trigger of an unknown type");
        }
    }
    constexpr int32_t most_for_infill = 256;
    const auto place = [&](auto type) { return std::find(params.samplers.begin(), params.samplers.end(), type); };
    const auto infill = place(COMMON_SAMPLER_TYPE_INFILL);
    const bool is_cut =
        place(COMMON_SAMPLER_TYPE_TOP_K) < infill && params.top_k > 0 && params.top_k <= most_for_infill;
    if (infill != params.samplers.end() && !is_cut) {
        throw std::invalid_argument("the sampler infill needs top_k before it, of at most " +
                                    std::to_string(most_for_infill) + ", which is the limit");
    }
}

inline void prepare_samplers(server_task &task, const llama_model *model, const server_http_req &request,
                             server_http_res &reply) {
    check_sampling(task.params.sampling);
    const auto unheld = compile_constraint(llama_model_get_vocab(model), task.params.sampling, request.should_stop);
    if (!unheld.empty()) {
        reply.headers[unenforced_header] = header_list(unheld);
    }
    if (request.should_stop()) {
        throw std::invalid_argument("the client has hung up");
    }
    task.ambient_sampler.reset(common_sampler_init(model, task.params.sampling));
    for (server_task &choice : task.child_tasks) {
        choice.ambient_sampler.reset(common_sampler_init(model, choice.params.sampling));
    }
}

// Upstream makes some tasks of its own.
inline common_sampler *take_sampler(server_task &task, const llama_model *model) {
    return task.ambient_sampler ? task.ambient_sampler.release() : common_sampler_init(model, task.params.sampling);
}

} // namespace ambient
