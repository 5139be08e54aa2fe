// GET /ambient: each feature on or off and why, the memory in use, and how drafts fare, as JSON.
#pragma once

#include "ambient/core/findings.h"
#include "server-http.h"

namespace ambient {

class draft_rounds;
class draft_vocabulary;

struct served_contexts {
    llama_context *model;
    llama_context *drafter; // may be null
    bool drafts_with_mtp;
    obstacle checkpoint_obstacle;
    obstacle parking_obstacle = obstacle::none;
    bool drafts_blocks = false;
};

// Changes whenever the features' part of the report would.
unsigned findings_version(const served_contexts &served);

// For the decoding thread, which alone may look at the contexts. Returns their findings_version.
unsigned publish_report(const served_contexts &served);

// Likewise. `shortlist` may be null.
void publish_drafting(const draft_rounds &rounds, const draft_vocabulary *shortlist);

// Answers with what was published last, so it neither waits for a decode nor wakes a sleeping server.
server_http_res_ptr report_route(const server_http_req &);

} // namespace ambient
