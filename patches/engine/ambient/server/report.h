// GET /ambient: each feature on or off and why, and the memory in use, as JSON.
#pragma once

#include "ambient/core/findings.h"
#include "server-http.h"

namespace ambient {

struct served_contexts {
    llama_context *model;
    llama_context *drafter; // may be null
    bool drafts_with_mtp;
    bool has_projector;
    obstacle checkpoint_obstacle;
    obstacle parking_obstacle = obstacle::none;
};

// Changes whenever the features' part of the report would.
unsigned findings_version(const served_contexts &served);

// For the decoding thread, which alone may look at the contexts. Returns their findings_version.
unsigned publish_report(const served_contexts &served);

// Answers with what was published last, so it neither waits for a decode nor wakes a sleeping server.
server_http_res_ptr report_route(const server_http_req &);

} // namespace ambient
