// Keeps a thought from taking the answer's tokens, or from meeting its stop strings.
#pragma once

#include "common.h"

namespace ambient::api {

// Bounds the thinking budget by the `room` that the reply has, in tokens.
void bound_thought(common_params_sampling &sampling, const llama_vocab *vocabulary, int room);

// Where the answer starts in the text that has been generated, or npos if it has not started.
size_t start_of_answer(const std::string &generated, const common_params_sampling &sampling,
                       const llama_vocab *vocabulary);

template <typename Task>
void leave_room_for_answer(Task &task, const common_params &server, const llama_vocab *vocabulary, int context) {
    const int limit = task.params.n_predict >= 0 ? task.params.n_predict : server.n_predict;
    const int left = context - int(task.tokens.size());
    bound_thought(task.params.sampling, vocabulary, limit >= 0 ? std::min(limit, left) : left);
}

// The generated text from `start` on, in which all before the answer is a byte that no stop string has.
template <typename Task>
std::string text_for_stops(const std::string &generated, size_t start, const Task &task,
                           const llama_vocab *vocabulary) {
    std::string text = generated.substr(start);
    if (!task.params.antiprompt.empty()) {
        const size_t answer = start_of_answer(generated, task.params.sampling, vocabulary);
        std::fill_n(text.begin(), std::clamp(answer, start, generated.size()) - start, '\xff');
    }
    return text;
}

} // namespace ambient::api
