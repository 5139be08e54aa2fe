// Enters the server's requests in the ledger as they pass its threads, and serves what the ledger holds.
#pragma once

#include "server-http.h"
#include "server-task.h"

namespace ambient {

// Calls the handler, and keeps a record if the route generates. A std::invalid_argument counts as status 400.
server_http_res_ptr recorded(const server_http_context::handler_t &handler, const server_http_req &request);

// Gives the tasks their tickets, or else writes the refusal. `priority` is that field's JSON.
bool joins_queue(std::vector<server_task> &tasks, const server_http_req &request, const std::string &priority,
                 int32_t slots, server_http_res &reply);

template <typename Json> std::string priority_in(const Json &body) {
    return body.contains("priority") ? body.at("priority").dump() : "null";
}

// For the decoding thread, once a slot has a task with a ticket, and before the slot forgets its statistics.
void note_seated(const server_task &task, server_slot_stats &stats);
void note_released(const server_task &task, const server_slot_stats &stats, stop_type stop);

// The task must wait, because the host cannot hold the work that would have given way to it.
void note_no_room_to_park(const server_task &task);

// GET /ambient/requests. It neither waits for a decode nor wakes a sleeping server.
server_http_res_ptr records_route(const server_http_req &);

std::string request_metrics();

} // namespace ambient
