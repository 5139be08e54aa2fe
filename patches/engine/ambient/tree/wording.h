// Upstream's wording, as hooks/02-wording.hook found it in this tree.
#pragma once

#include "ambient/tree/traits.h"

namespace ambient::wording {

// Parts of the formats of log lines that quote a request or a reply.
constexpr const char *log_of_exception = AMBIENT_TREE_LOG_OF_EXCEPTION;
constexpr const char *log_of_second_exception = AMBIENT_TREE_LOG_OF_SECOND_EXCEPTION;
constexpr const char *log_of_failed_task = AMBIENT_TREE_LOG_OF_FAILED_TASK;
constexpr const char *log_of_unparsed_reply = AMBIENT_TREE_LOG_OF_UNPARSED_REPLY;
constexpr const char *log_of_refused_start = AMBIENT_TREE_LOG_OF_REFUSED_START;
constexpr const char *log_of_billing_header = AMBIENT_TREE_LOG_OF_BILLING_HEADER;
constexpr const char *log_of_bare_tool = AMBIENT_TREE_LOG_OF_BARE_TOOL;
constexpr const char *log_of_image_address = AMBIENT_TREE_LOG_OF_IMAGE_ADDRESS;

// Parts of the errors that are the client's fault, and that upstream answers with 500.
constexpr const char *clients_faults[] = {
    AMBIENT_TREE_ERROR_OF_MESSAGES,       AMBIENT_TREE_ERROR_OF_TOOLS, AMBIENT_TREE_ERROR_OF_MEDIA,
    AMBIENT_TREE_ERROR_OF_PLAIN_TEMPLATE, AMBIENT_TREE_ERROR_OF_JSON,
};

// What stands before the words with which a chat template refuses a conversation.
constexpr const char *template_refusal = AMBIENT_TREE_ERROR_OF_TEMPLATE " ";

// The end of a parameter's rule in the grammar of a call, where the parameter is a bare string.
constexpr const char *any_text_rule = " " AMBIENT_TREE_RULE_OF_ANY_TEXT "\n";

} // namespace ambient::wording
