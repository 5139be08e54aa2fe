#include "ambient/server/prefixes.h"

#include "ambient/cache/identity.h"
#include "ambient/cache/slot-files.h"
#include "ambient/core/options.h"
#include "ambient/core/switches.h"
#include "ambient/draft/hidden-row.h"
#include "ambient/graph/context.h"
#include "ambient/ops/layout.h"
#include "log.h"
#include "src/llama-ext.h"

namespace ambient {
namespace {

using namespace std::chrono_literals;

// Prompts share so few tokens by chance, or through their template.
constexpr int64_t few_tokens = 32;

prefix prefix_of(const server_tokens &tokens, std::string adapters) {
    prefix text = {std::move(adapters), {}, {}};
    if (!tokens.empty()) {
        text.tokens.assign(&tokens[0], &tokens[0] + tokens.size());
    }
    for (int64_t at = 0; tokens.has_mtmd && at < text.size(); at++) {
        if (text.tokens[at] == LLAMA_TOKEN_NULL) {
            const mtmd_input_chunk *image = tokens.find_chunk(at).get();
            const size_t rows = mtmd_input_chunk_get_n_tokens(image);
            text.media[at] = mtmd_input_chunk_get_id(image) + (" " + std::to_string(rows));
            at += rows - 1;
        }
    }
    return text;
}

outline outline_of(const server_task &task) {
    std::vector<message_start> messages;
    for (const common_chat_msg_span &span : task.params.message_spans.spans) {
        messages.push_back({span.role == COMMON_CHAT_ROLE_USER        ? message_start::user
                            : span.role == COMMON_CHAT_ROLE_TOOL      ? message_start::tool
                            : span.role == COMMON_CHAT_ROLE_ASSISTANT ? message_start::assistant
                                                                      : message_start::system,
                            int64_t(span.pos)});
    }
    return {std::move(messages), task.n_tokens()};
}

std::unique_ptr<disk_mirror> open_disk(const sequence_memory &memory, const common_params &params) {
    const engine_options &asked = options();
    if (asked.disk_directory.empty() || asked.disk_keeps == disk_contents::off || asked.disk_mib == 0 ||
        params.cache_ram_mib == 0 || memory.token_bytes() == 0) {
        return nullptr;
    }
    std::vector<std::string> files = {"/proc/self/exe", params.model.path, params.mmproj.path,
                                      memory.drafter ? params.speculative.draft.mparams.path : ""};
    for (const common_adapter_lora_info &adapter : params.lora_adapters) {
        files.push_back(adapter.path);
    }
    files.erase(std::remove(files.begin(), files.end(), ""), files.end());
    try {
        return std::make_unique<disk_mirror>(disk_mirror::settings{asked.disk_directory, identity_of(memory, files),
                                                                   size_t(asked.disk_mib) << 20,
                                                                   asked.disk_keeps == disk_contents::conversations});
    } catch (const std::exception &error) {
        LOG_WRN("ambient: nothing will be cached on disk: %s\n", error.what());
        return nullptr;
    }
}

cache_budgets budgets_of(const common_params &params) {
    return {size_t(params.n_ctx_checkpoints), params.cache_ram_mib < 0 ? SIZE_MAX : size_t(params.cache_ram_mib) << 20};
}

} // namespace

bool uses(const common_params &params, common_speculative_type type) {
    const auto &types = params.speculative.types;
    return std::find(types.begin(), types.end(), type) != types.end();
}

bool needs_checkpoints(const llama_context *context) {
    const llama_model *model = llama_get_model(context);
    return llama_model_is_hybrid(model) && llama_model_n_swa(model) == 0;
}

obstacle checkpoint_obstacle(const llama_context *model, const llama_context *drafter, const common_params &params) {
    if (params.n_ctx_checkpoints <= 0) {
        return obstacle::no_checkpoints;
    }
    for (const common_adapter_lora_info &adapter : params.lora_adapters) {
        if (llama_adapter_get_alora_n_invocation_tokens(adapter.ptr) > 0) {
            return obstacle::late_adapter;
        }
    }
    return sequence_memory::obstacle(model, drafter);
}

prefix_keeper::prefix_keeper(llama_context *model, llama_context *drafter, common_speculative *speculation,
                             const common_params &params, std::vector<slot_parts> parts)
    : params(params), speculation(speculation), memory(model, drafter), weights(sample_of(params.model.path)),
      store(memory, parts.size(), budgets_of(params), open_disk(memory, params)) {
    for (const common_adapter_lora_info &adapter : params.lora_adapters) {
        adapter_names.push_back(std::to_string(sample_of(adapter.path)));
    }
    for (const slot_parts &each : parts) {
        slots.push_back({each});
    }
}

std::string prefix_keeper::key_of(const std::vector<common_adapter_lora_info> &adapters) const {
    std::string key;
    for (size_t i = 0; i < adapters.size(); i++) {
        key += adapters[i].scale == 0 ? "" : string_format("%s*%a ", adapter_names[i].c_str(), adapters[i].scale);
    }
    return key;
}

// Upstream clears, copies and shifts slots as it sees fit. After an error, one may list tokens that it never decoded.
void prefix_keeper::look_at_slots() {
    for (int32_t id = 0; size_t(id) < slots.size(); id++) {
        const server_tokens &tokens = slots[id].cached->tokens;
        prefix &held = store.held[id];
        held = prefix_of(tokens, held.adapters);
        const llama_pos last = llama_memory_seq_pos_max(llama_get_memory(memory.model), id);
        if (last + 1 != tokens.pos_next()) {
            held = held.first(0);
        }
    }
}

// A conversation stays in its slot. Others take an empty one, or one that clearly suits them best, or else the oldest.
int32_t prefix_keeper::choose_slot(const server_task &task) {
    std::vector<int64_t> commons;
    for (const slot_record &slot : slots) {
        commons.push_back(task.params.cache_prompt ? slot.cached->tokens.get_common_prefix(task.tokens) : 0);
    }
    const int64_t least = *std::min_element(commons.begin(), commons.end());
    const auto rank = [&](int32_t id) {
        const slot_record &slot = slots[id];
        const int64_t common = commons[id];
        const bool is_empty = slot.cached->tokens.empty();
        const bool goes_on = common > 0 && common >= (slot.prompt ? slot.shape.telling_tokens() : 0);
        return std::tuple(goes_on ? common : 0, is_empty, (common - least) / (few_tokens / 4), -*slot.last_use);
    };
    int32_t best = -1;
    for (int32_t id = 0; size_t(id) < slots.size(); id++) {
        if (!*slots[id].task && (best < 0 || rank(id) > rank(best))) {
            best = id;
        }
    }
    return best;
}

void prefix_keeper::clear_if_adapters_differ(int32_t id, const server_task &task) {
    std::vector<common_adapter_lora_info> adapters = params.lora_adapters;
    for (size_t i = 0; i < adapters.size() && !task.params.lora.empty(); i++) {
        const auto asked = task.params.lora.find(int(i));
        adapters[i].scale = asked == task.params.lora.end() ? 0.0f : asked->second;
    }
    if (key_of(adapters) != store.held[id].adapters) {
        clear(id);
    }
}

int64_t prefix_keeper::reusable(int32_t id) {
    look_at_slots();
    return store.reusable(id, prefix_of((*slots[id].task)->tokens, key_of(*slots[id].adapters)));
}

recurrent_state prefix_keeper::state_now(int32_t id) const {
    recurrent_state state = memory.save_state(id);
    common_speculative_get_state(speculation, id, state.of_drafter);
    return state;
}

// The end of a reply that its client will send back, or of a prompt that was given up, is worth a checkpoint only once
// another conversation wants the slot.
void prefix_keeper::keep_end(int32_t id, const prefix &next) {
    const slot_record &slot = slots[id];
    const prefix &held = store.held[id];
    const int64_t telling = slot.prompt ? std::min(slot.shape.telling_tokens(), held.size()) : held.size();
    const bool will_recur = !slot.prompt || !slot.shape.rewrites_history() || held.size() < slot.prompt->size();
    if (store.keeps_pages() && will_recur && !next.shares(held, telling) &&
        held.size() > store.reusable(id, held) + few_tokens / 4) {
        store.add({std::make_shared<prefix>(held), held.size(), place_kind::passing, telling, state_now(id), {}});
    }
}

// Upstream would clear idle slots without saving them, and only once a decode has failed.
void prefix_keeper::make_room_in_cache(int32_t id, const prefix &next) {
    for (int32_t other = 0; size_t(other) < slots.size(); other++) {
        if (!*slots[other].task && !memory.has_room_for(id, next.size() - store.held[id].size())) {
            clear(other);
        }
    }
}

void prefix_keeper::clear(int32_t id) {
    slot_record &slot = slots[id];
    if (!slot.cached->tokens.empty()) {
        look_at_slots();
        keep_end(id, {});
        store.vacate(id, 0);
        memory.clear(id);
        slot.cached->clear();
    }
    store.held[id] = {key_of(*slot.adapters), {}, {}};
    slot.prompt = nullptr;
}

void prefix_keeper::claim(int32_t id, bool may_reuse) {
    slot_record &slot = slots[id];
    const server_task &task = **slot.task;
    if (std::exchange(slot.task_id, task.id) == task.id) {
        return;
    }
    const auto prompt = std::make_shared<const prefix>(prefix_of(task.tokens, key_of(*slot.adapters)));
    look_at_slots();
    make_room_in_cache(id, *prompt);
    keep_end(id, *prompt);
    const checkpoint_store::resumed start = store.resume(id, *prompt, may_reuse);
    if (start.state) {
        common_speculative_set_state(speculation, id, start.state->of_drafter);
    }
    statistics().hits += start.state != nullptr;
    statistics().misses += start.shared > few_tokens && start.tokens == 0;
    statistics().reprocessed_tokens += std::max<int64_t>(start.shared - start.tokens, 0);

    server_tokens &cached = slot.cached->tokens;
    const bool may_have_images = cached.has_mtmd;
    cached = task.tokens.clone();
    cached.has_mtmd = may_have_images;
    cached.keep_first(start.tokens);
    slot.prompt = prompt, slot.shape = outline_of(task);
    plan(id, start);
    store.expect(prompt->size() - start.tokens);
}

void prefix_keeper::plan(int32_t id, const checkpoint_store::resumed &start) {
    slot_record &slot = slots[id];
    const server_task &task = **slot.task;
    slot.places.clear();
    if (task.type != SERVER_TASK_TYPE_COMPLETION) {
        return;
    }
    // EAGLE3 has a state of its own, which can only be saved between batches.
    const bool in_decode = memory.pool && !uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3);
    const outline::limits allowed = {params.checkpoint_min_step, llama_n_ubatch(memory.model), params.n_ctx_checkpoints,
                                     in_decode ? std::min(options().device_checkpoints / 2, max_snapshots) : 0};
    for (const place &next : slot.shape.places(start.tokens, start.shared, allowed)) {
        if (task.tokens[next.tokens - 1] != LLAMA_TOKEN_NULL && !store.has(*slot.prompt, next.tokens)) {
            const llama_pos position = task.tokens.pos_next(next.tokens) - 1;
            slot.places.push_back({next, position, in_decode ? request_snapshot(memory.model, id, position) : nullptr});
        }
    }
}

bool prefix_keeper::ends_batch(int32_t id, int64_t tokens) const {
    const std::vector<planned_place> &places = slots[id].places;
    return !places.empty() && !places.front().request && places.front().tokens == tokens;
}

void prefix_keeper::collect(const batch_rows &batch) {
    memory.host->wait();
    bool has_snapshots = false;
    for (int32_t row = 0; size_t(row) < batch.size(); row++) {
        const int32_t id = batch[row].sequence;
        slot_record &slot = slots[id];
        if (slot.places.empty() || batch[row].position != slot.places.front().position) {
            continue;
        }
        const planned_place reached = slot.places.front();
        slot.places.erase(slot.places.begin());
        recurrent_state state = reached.request ? recurrent_state{reached.request, {}, {}} : state_now(id);
        if (reached.request && state_of(memory.model)->round) {
            state.of_drafter = save_hidden_row(reached.position, llama_get_embeddings_nextn_ith(memory.model, row),
                                               llama_model_n_embd_out(llama_get_model(memory.model)));
        }
        if (is_taken(*state.values)) {
            store.add({slot.prompt, reached.tokens, reached.kind, slot.shape.telling_tokens(), std::move(state), {}});
        }
        has_snapshots = has_snapshots || reached.request;
    }
    if (has_snapshots) {
        settle_snapshots(memory.model);
    }
}

// The card waits while a copy is prepared, and that takes longer with the context, so it gets a fixed share of the
// time.
void prefix_keeper::copy_beside_round() {
    constexpr int parts_of_time = 100;
    const auto start = std::chrono::steady_clock::now();
    if (store.has_chores() && start >= next_copy) {
        look_at_slots();
        store.do_chore(0ms);
        // A unified cache that is full hands an idle slot's cells out in the middle of a step.
        if (params.kv_unified) {
            memory.host->wait();
        }
        next_copy = start + parts_of_time * (std::chrono::steady_clock::now() - start);
    }
}

bool prefix_keeper::copy_while_idle() {
    if (store.has_chores()) {
        look_at_slots();
        store.do_chore(1ms);
        memory.host->wait();
    }
    return store.has_chores();
}

size_t prefix_keeper::save(int32_t id, const std::string &path, size_t upstream_bytes) {
    look_at_slots();
    return append_to_slot_file({path, upstream_bytes, weights}, memory, store, id);
}

// A file that does not name its adapters is taken to have the server's own.
size_t prefix_keeper::restore(int32_t id, const std::string &path, size_t upstream_bytes) {
    slots[id].prompt = nullptr;
    store.held[id].adapters = key_of(params.lora_adapters);
    return read_rest_of_slot_file({path, upstream_bytes, weights}, memory, store, id);
}

void prefix_keeper::erase(int32_t id) {
    look_at_slots();
    store.forget(id);
}

} // namespace ambient
