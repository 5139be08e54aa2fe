#include "ambient/cache/slots/keeper.h"

#include "ambient/core/options.h"
#include "ambient/draft/hidden-row.h"
#include "ambient/graph/context.h"
#include "ambient/ops/layout.h"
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

// Of two causes, this names the one that cost more tokens.
cache_miss miss_of(const checkpoint_store::restored &start, int64_t prompt_tokens) {
    if (start.shared - start.tokens > std::max(few_tokens, prompt_tokens - start.shared)) {
        return cache_miss::no_checkpoint;
    }
    if (start.tokens == 0 && start.shared <= few_tokens) {
        return cache_miss::unseen;
    }
    return start.unshared > few_tokens && start.shared < prompt_tokens ? cache_miss::changed : cache_miss::continued;
}

} // namespace

slot_keeper::slot_keeper(llama_context *model, llama_context *drafter, common_speculative *speculation,
                         const common_params &params, std::vector<slot_parts> parts)
    : params(params), speculation(speculation), memory(model, drafter), samples(samples_of(params, hash_kind::xxh3)),
      samples_of_version_1(samples_of(params, hash_kind::standard)),
      store(memory, [this] { return read_slots(); }, budgets_of(memory, params), open_disk(memory, params)) {
    for (const slot_parts &each : parts) {
        slots.push_back({each});
    }
}

std::string slot_keeper::key_of(const std::vector<common_adapter_lora_info> &adapters) const {
    std::string key;
    for (size_t i = 0; i < adapters.size(); i++) {
        key += adapters[i].scale == 0 ? "" : string_format("%s%a ", samples.adapters[i].c_str(), adapters[i].scale);
    }
    return key;
}

// Upstream clears, copies and shifts slots as it sees fit. After an error, one may list tokens that it never decoded.
prefix slot_keeper::held_by(int32_t id) const {
    const server_tokens &tokens = slots[id].cached->tokens;
    const bool is_decoded = llama_memory_seq_pos_max(llama_get_memory(memory.model), id) + 1 == tokens.pos_next();
    return is_decoded ? prefix_of(tokens, slots[id].adapter_key) : prefix{slots[id].adapter_key, {}, {}};
}

std::vector<prefix> slot_keeper::read_slots() const {
    std::vector<prefix> held;
    for (int32_t id = 0; size_t(id) < slots.size(); id++) {
        held.push_back(held_by(id));
    }
    return held;
}

// A conversation stays in its slot. Others take an empty one, or one that clearly suits them best, or else the oldest.
int32_t slot_keeper::choose_slot(const server_task &task) {
    std::vector<int64_t> commons;
    for (const slot_record &slot : slots) {
        commons.push_back(task.params.cache_prompt ? slot.cached->tokens.get_common_prefix(task.tokens) : 0);
    }
    const int64_t least = *std::min_element(commons.begin(), commons.end());
    const auto rank = [&](int32_t id) {
        const slot_record &slot = slots[id];
        const int64_t common = commons[id];
        const bool is_empty = slot.cached->tokens.empty();
        const bool goes_on = common > 0 && common >= slot.telling_tokens();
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

std::string slot_keeper::key_for(const server_task &task) const {
    std::vector<common_adapter_lora_info> adapters = params.lora_adapters;
    for (size_t i = 0; i < adapters.size() && !task.params.lora.empty(); i++) {
        const auto asked = task.params.lora.find(int(i));
        adapters[i].scale = asked == task.params.lora.end() ? 0.0f : asked->second;
    }
    return key_of(adapters);
}

void slot_keeper::clear_if_adapters_differ(int32_t id, const server_task &task) {
    if (key_for(task) != slots[id].adapter_key) {
        clear(id);
    }
}

int64_t slot_keeper::reusable(int32_t id) {
    return store.match(id, prefix_of((*slots[id].task)->tokens, key_of(*slots[id].adapters)));
}

int64_t slot_keeper::unread(const server_task &task) const {
    return task.n_tokens() - (task.params.cache_prompt ? store.match(0, prefix_of(task.tokens, key_for(task))) : 0);
}

recurrent_state slot_keeper::state_now(int32_t id) const {
    recurrent_state state = memory.save_state(id);
    common_speculative_get_state(speculation, id, state.of_drafter);
    return state;
}

// The end of a reply that its client will send back, or of a prompt that was given up, is worth a checkpoint only once
// another conversation wants the slot.
void slot_keeper::keep_end(int32_t id, const prefix &next) {
    slot_record &slot = slots[id];
    if (std::exchange(slot.is_parked_copy, false)) {
        return;
    }
    const prefix held = held_by(id);
    const int64_t telling = std::min(slot.telling_tokens(), held.size());
    const bool will_recur = !slot.prompt || !slot.shape.rewrites_history() || held.size() < slot.prompt->size();
    if (store.budgets.keeps_pages && will_recur && !next.shares(held, telling) &&
        held.size() > store.match(id, held) + few_tokens / 4) {
        store.insert({std::make_shared<prefix>(held), held.size(), place_kind::passing, telling, state_now(id), {}});
    }
}

void slot_keeper::clear(int32_t id) {
    slot_record &slot = slots[id];
    if (!slot.cached->tokens.empty()) {
        keep_end(id, {});
        store.evict(id);
        slot.cached->clear();
    }
    slot.adapter_key = key_of(*slot.adapters);
    slot.prompt = nullptr;
}

// Upstream would clear idle slots without saving them, and only once a decode has failed.
bool slot_keeper::clear_room_for(int32_t id, int64_t more_tokens) {
    for (int32_t other = 0; size_t(other) < slots.size(); other++) {
        if (!*slots[other].task && !memory.has_room_for(id, more_tokens)) {
            clear(other);
        }
    }
    return memory.has_room_for(id, more_tokens);
}

std::optional<cache_lookup> slot_keeper::claim(int32_t id, bool may_reuse) {
    slot_record &slot = slots[id];
    const server_task &task = **slot.task;
    if (std::exchange(slot.task_id, task.id) == task.id) {
        return std::nullopt;
    }
    const auto prompt = std::make_shared<const prefix>(prefix_of(task.tokens, key_of(*slot.adapters)));
    clear_room_for(id, prompt->size() - slot.cached->n_tokens());
    keep_end(id, *prompt);
    const checkpoint_store::restored start = store.restore(id, prompt, may_reuse);
    if (start.of_drafter) {
        common_speculative_set_state(speculation, id, *start.of_drafter);
        statistics().hits++;
    }
    statistics().misses += start.shared > few_tokens && start.tokens == 0;
    statistics().reprocessed_tokens += std::max<int64_t>(start.shared - start.tokens, 0);

    server_tokens &cached = slot.cached->tokens;
    const bool may_have_images = cached.has_mtmd;
    cached = task.tokens.clone();
    cached.has_mtmd = may_have_images;
    cached.keep_first(start.tokens);
    slot.adapter_key = prompt->adapters;
    slot.prompt = prompt;
    slot.shape = outline_of(task);
    plan(id, start);
    return cache_lookup{may_reuse ? miss_of(start, prompt->size()) : cache_miss::disabled, start.shared};
}

// EAGLE3 has a state of its own, which can only be saved between batches.
bool slot_keeper::takes_snapshots() const { return memory.pool && !uses(params, COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3); }

void slot_keeper::plan(int32_t id, const checkpoint_store::restored &start) {
    slot_record &slot = slots[id];
    const server_task &task = **slot.task;
    slot.places.clear();
    if (task.type != SERVER_TASK_TYPE_COMPLETION) {
        return;
    }
    const bool in_decode = takes_snapshots();
    const outline::limits allowed = {params.checkpoint_min_step, llama_n_ubatch(memory.model), params.n_ctx_checkpoints,
                                     in_decode ? std::min(options().device_checkpoints / 2, max_snapshots) : 0};
    for (const auto &[tokens, kind] : slot.shape.places(start.tokens, start.shared, allowed)) {
        if (task.tokens[tokens - 1] != LLAMA_TOKEN_NULL && !store.contains(*slot.prompt, tokens)) {
            const llama_pos last = task.tokens.pos_next(tokens) - 1;
            slot.places.push_back({tokens, kind, last, in_decode ? request_snapshot(memory.model, id, last) : nullptr});
        }
    }
}

bool slot_keeper::ends_batch(int32_t id, int64_t tokens) const {
    const std::vector<planned_place> &places = slots[id].places;
    return !places.empty() && !places.front().request && places.front().tokens == tokens;
}

void slot_keeper::collect(const batch_rows &batch) {
    round_copy.reset();
    for (int32_t row = 0; size_t(row) < batch.size(); row++) {
        const int32_t id = batch[row].sequence;
        slot_record &slot = slots[id];
        // A chore has memory locked for the page that a reply has filled, so that parking it never waits for that.
        if (batch[row].position % kv_page::most_tokens == 0) {
            store.mark_untidy();
        }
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
        if (reached.request) {
            settle_snapshots(memory.model);
        }
        store.insert({slot.prompt, reached.tokens, reached.kind, slot.shape.telling_tokens(), std::move(state), {}});
    }
}

obstacle slot_keeper::parking_obstacle() const { return unless(store.budgets.keeps_pages, obstacle::no_pages); }

std::optional<slot_keeper::parked_sequence> slot_keeper::park(int32_t id, const server_task *next) {
    const checkpoint *kept = store.park(id, state_now(id), next ? prefix_of(next->tokens, key_for(*next)) : prefix());
    if (!kept) {
        return std::nullopt;
    }
    drafter *ours = drafter::of(memory.model);
    parked_sequence parked = {kept, slots[id], ours ? ours->bookmark_of(id) : drafter::bookmark()};
    // A snapshot that is still asked for would be taken from the slot's next task.
    for (planned_place &place : parked.record.places) {
        place.request = nullptr;
    }
    drop_places(id);
    slots[id].is_parked_copy = true;
    return parked;
}

bool slot_keeper::resume(int32_t id, parked_sequence &parked, const server_tokens *reply_so_far) {
    clear(id);
    if (!clear_room_for(id, parked.memory->tokens)) {
        return false;
    }
    common_speculative_set_state(speculation, id, parked.memory->state.of_drafter);
    if (reply_so_far) {
        common_speculative_begin(speculation, id, reply_so_far->get_text_tokens());
    }
    if (drafter *ours = drafter::of(memory.model)) {
        ours->return_to(id, std::move(parked.drafts));
    }
    const auto &prompt = parked.record.prompt;
    store.resume(id, parked.memory, prompt ? std::max<int64_t>(prompt->size() - parked.memory->tokens, 0) : 0);
    static_cast<slot_parts &>(parked.record) = slots[id];
    slots[id] = std::move(parked.record);
    for (planned_place &place : slots[id].places) {
        place.request = takes_snapshots() ? request_snapshot(memory.model, id, place.position) : nullptr;
    }
    return true;
}

// The card waits while a copy is prepared, and that takes longer with the context, so it gets a fixed share of the
// time.
void slot_keeper::copy_beside_round() {
    constexpr int parts_of_time = 100;
    const auto start = std::chrono::steady_clock::now();
    if (store.has_chores() && start >= next_copy) {
        store.do_chore(round_copy.emplace(*memory.host), 0ms);
        // A unified cache that is full hands an idle slot's cells out in the middle of a step.
        if (params.kv_unified) {
            round_copy.reset();
        }
        next_copy = start + parts_of_time * (std::chrono::steady_clock::now() - start);
    }
}

bool slot_keeper::copy_while_idle() {
    if (store.has_chores()) {
        transfer copies(*memory.host);
        store.do_chore(copies, 1ms);
    }
    return store.has_chores();
}

size_t slot_keeper::save(int32_t id, const std::string &path, size_t upstream_bytes) {
    slot_appendix saved = {slots[id].adapter_key, store.locked_by(id)};
    return saved.append_to(path, upstream_bytes, samples, memory, id);
}

// A file that does not name its adapters is taken to have the server's own.
slot_appendix slot_keeper::prepare_restore(int32_t id, const std::string &path) {
    clear(id);
    slot_appendix saved = {key_of(params.lora_adapters), {}};
    saved.read(path, samples, samples_of_version_1, *memory.host);
    return saved;
}

size_t slot_keeper::restore(int32_t id, const std::string &path, size_t upstream_bytes, const slot_appendix &saved) {
    saved.apply(path, upstream_bytes, memory, id);
    slots[id].adapter_key = saved.adapters;
    for (const checkpoint &each : saved.checkpoints) {
        store.insert(each);
    }
    return saved.bytes;
}

} // namespace ambient
