#include "ambient/server/requests/recording.h"

#include "ambient/core/options.h"
#include "ambient/server/requests/ledger.h"

#include <charconv>
#include <chrono>
#include <random>

namespace ambient {
namespace {

// A path may start with --api-prefix, so these are its ends, and each stands before the shorter ones that it ends with.
constexpr const char *generating_routes[] = {
    "/v1/chat/completions",  "/chat/completions", "/v1/completions", "/completions", "/completion",
    "/v1/responses",         "/responses",        "/v1/messages",    "/infill",      "/v1/audio/transcriptions",
    "/audio/transcriptions", "/api/chat",         "/api/generate",
};

// It is never freed, because HTTP threads may outlast main. Ids start anywhere, so that servers' ids differ.
ledger &the_ledger() {
    static ledger &all = *new ledger(uint64_t(std::random_device()()) << 32);
    return all;
}

const char *route_of(const server_http_req &request) {
    for (const char *route : generating_routes) {
        if (!request.body.empty() && string_ends_with(request.path, route)) {
            return route;
        }
    }
    return nullptr;
}

void write_to_log(const std::optional<request_record> &closed) {
    if (closed) {
        LOG_INF("%s", ("request " + closed->to_json() + "\n").c_str());
    }
}

// Tells the ledger once how a reply ended. The HTTP library drops a stream whose client has gone without a word.
class awaited_end {
  public:
    explicit awaited_end(std::shared_ptr<open_request> request) : request(std::move(request)) {}
    ~awaited_end() { tell({200, true, false}); }

    void tell(reply_end end) {
        if (const auto open = std::exchange(request, nullptr)) {
            write_to_log(the_ledger().answer(*open, end, ggml_time_us()));
        }
    }

  private:
    std::shared_ptr<open_request> request;
};

// The library keeps the request for as long as it asks for chunks.
void follow_stream(server_http_res &reply, const server_http_req &request, std::shared_ptr<awaited_end> end) {
    reply.next = [next = std::move(reply.next), status = reply.status, &request, end](std::string &chunk) {
        const bool has_more = next(chunk);
        if (!has_more) {
            end->tell({status, request.should_stop(), chunk.find("\"error\":") != std::string::npos});
        }
        return has_more;
    };
}

int64_t priority_of(const std::string &field) {
    int64_t priority = 0;
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), priority);
    if (field != "null" && (error != std::errc() || end != field.data() + field.size())) {
        throw std::invalid_argument("priority must be a whole number of at most 64 bits; a lower one is served sooner");
    }
    return priority;
}

void refuse_as_busy(server_http_res &reply, int32_t slots) {
    reply.status = 429;
    reply.headers["Retry-After"] = std::to_string(the_ledger().seconds_to_retry(slots));
    reply.data =
        string_format(R"({"error":{"code":429,"message":"%d requests or more are waiting for a slot, which is )"
                      R"(the limit; try again","type":"rate_limit_error"}})",
                      options().queue_limit);
}

// Upstream starts its clock once the checkpoint is loaded, and also moves `t_prompt_last` while it reads the prompt.
slot_work work_of(const server_slot_stats &stats) {
    slot_work work;
    if (stats.t_start > 0) {
        work.started = stats.t_start - stats.ambient_ticket.restore_time;
        work.restored = stats.t_start;
    }
    if (stats.n_gen > 0) {
        work.first_token = stats.t_prompt_last;
        work.last_token = stats.t_gen_last;
    }
    work.cached = int64_t(stats.n_prompt_cached);
    work.read = int64_t(stats.n_prompt_processed);
    work.generated = int64_t(stats.n_gen);
    work.drafted = int64_t(stats.n_draft_tokens);
    work.accepted = int64_t(stats.n_draft_accepted);
    work.shared = stats.ambient_ticket.lookup.shared;
    work.parked_time = stats.ambient_ticket.parked_time;
    work.miss = stats.ambient_ticket.lookup.miss;
    return work;
}

} // namespace

server_http_res_ptr recorded(const server_http_context::handler_t &handler, const server_http_req &request) {
    const char *route = route_of(request);
    if (!route || request.ambient_request) {
        return handler(request);
    }
    using namespace std::chrono;
    const int64_t unix_ms = duration_cast<std::chrono::milliseconds>(system_clock::now().time_since_epoch()).count();
    const auto open = std::make_shared<open_request>(the_ledger().arrive(route, unix_ms, ggml_time_us()));
    const auto end = std::make_shared<awaited_end>(open);
    request.ambient_request = open;
    server_http_res_ptr reply;
    try {
        reply = handler(request);
    } catch (const std::invalid_argument &) {
        end->tell({400, false, false});
        throw;
    } catch (...) {
        end->tell({500, false, false});
        throw;
    }
    reply->headers["X-Request-Id"] = open->record.name();
    if (reply->is_stream()) {
        follow_stream(*reply, request, end);
    } else if ((reply->status != 200 || reply->data.empty()) && request.should_stop()) {
        end->tell({0, true, false});
    } else {
        end->tell({reply->status, false, false});
    }
    return reply;
}

bool joins_queue(std::vector<server_task> &tasks, const server_http_req &request, const std::string &priority,
                 int32_t slots, server_http_res &reply) {
    const ticket given = {request.ambient_request, priority_of(priority)};
    int32_t count = 0;
    for (server_task &task : tasks) {
        task.ambient_ticket = given;
        for (server_task &choice : task.child_tasks) {
            choice.ambient_ticket = given;
        }
        count += 1 + int32_t(task.child_tasks.size());
    }
    const queue_bounds bounds = {slots, options().queue_limit};
    if (given.request && !the_ledger().enqueue(*given.request, count, given.priority, bounds, ggml_time_us())) {
        refuse_as_busy(reply, slots);
        return false;
    }
    return true;
}

void note_seated(const server_task &task, server_slot_stats &stats) {
    stats.ambient_ticket.request = task.ambient_ticket.request;
    the_ledger().seat(*task.ambient_ticket.request);
}

void note_released(const server_task &task, const server_slot_stats &stats, stop_type stop) {
    if (!stats.ambient_ticket.request) {
        return;
    }
    slot_work work = work_of(stats);
    // A further choice starts with a copy of the first one's statistics.
    if (task.is_child()) {
        work.cached = work.read = work.shared = 0;
    }
    const task_end end = stop == STOP_TYPE_NONE    ? task_end::abandoned
                         : stop == STOP_TYPE_LIMIT ? task_end::cut_short
                                                   : task_end::stopped;
    write_to_log(the_ledger().release(*stats.ambient_ticket.request, work, end));
}

void note_no_room_to_park(const server_task &task) { the_ledger().note_no_room_to_park(*task.ambient_ticket.request); }

further_timings timings_of(const server_slot_stats &stats) {
    if (!stats.ambient_ticket.request) {
        return {};
    }
    const request_record &open = stats.ambient_ticket.request->record;
    request_record so_far;
    so_far.arrived = open.arrived;
    so_far.queued = open.queued;
    so_far.ended = ggml_time_us();
    so_far.work = work_of(stats);
    const phases time = so_far.split();
    further_timings further = {{{"request_id", open.name()}, {"cache_miss", name_of(so_far.work.miss)}},
                               {{"prepare_ms", milliseconds(time.prepare)},
                                {"wait_ms", milliseconds(time.wait)},
                                {"restore_ms", milliseconds(time.restore)},
                                {"parked_ms", milliseconds(so_far.work.parked_time)},
                                {"total_ms", milliseconds(so_far.whole_time())}}};
    if (so_far.has_first_token()) {
        further.times.emplace_back("first_token_ms", milliseconds(so_far.time_to_first_token()));
    }
    return further;
}

server_http_res_ptr records_route(const server_http_req &) {
    std::string list;
    for (const request_record &record : the_ledger().recent()) {
        list += (list.empty() ? "\n" : ",\n") + record.to_json();
    }
    auto answer = std::make_unique<server_http_res>();
    answer->data = R"({"format":1,"requests":[)" + list + "\n]}\n";
    return answer;
}

std::string request_metrics() { return the_ledger().totals().prometheus_lines(); }

} // namespace ambient
