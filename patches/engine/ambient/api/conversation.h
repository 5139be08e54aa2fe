// What a request says, whatever its protocol. Each protocol has a reader that makes one of these.
#pragma once

#include "ambient/api/document.h"

#include <optional>
#include <vector>

namespace ambient::api {

struct part {
    enum kind { text, picture, audio, video, unseen };

    kind is;
    // The text, a medium's URL or base64, or words for what the model cannot be shown, such as "a file".
    std::string value;
};

using parts = std::vector<part>;

struct past_call {
    std::string id, name, arguments;
};

struct turn {
    std::string role;
    parts content = {};
    std::string thought = {};
    std::vector<past_call> calls = {};
    std::string call_id = {}; // that a tool's turn answers
    std::string name = {};
};

// The name by which the model calls a tool of a namespace.
std::string qualified(const std::string &space, const std::string &name);

struct tool {
    // To the model each is a function. Its client gets back JSON arguments, one text, or a search for more tools.
    enum kind { function, custom, search };
    // A deferred tool is shown where the conversation loads it, so that the start of the prompt stays the same.
    enum place { listed, deferred, loaded };

    std::string own_name, description;
    document parameters;
    bool is_strict = false;
    place shown = listed;
    kind is = function;
    std::string space = {};
    bool has_unenforced_format = false, is_withdrawn = false;

    std::string name() const { return qualified(space, own_name); }
};

struct conversation {
    std::vector<turn> turns;

    std::vector<tool> tools;
    // The types of the tools that only the protocol's own vendor has.
    std::vector<std::string> foreign_tools;
    // If any are named, only those may be called.
    std::vector<std::string> chosen_tools;

    std::optional<bool> thinks;
    std::string effort;
    std::optional<int> thinking_budget;

    // The other fields, under the names of llama-server's chat completions.
    document settings = document::object();

    // Of two tools with one name, the one that the model has been shown stays.
    tool &offer(tool offered);
    tool *find_tool(const std::string &name);

    // The line that shows a tool where it is loaded. Only the first one has its definition.
    part load(const std::string &name);
    // The line that says that it may no longer be called.
    part withdraw(const std::string &name);

    // The last turn if it is the model's, and otherwise a new one.
    turn &models_turn();

    // Any effort but "none" turns thinking on.
    void ask_for_effort(const std::string &wanted);
};

// Reads `name`, `description`, `strict`, `defer_loading` and the schema.
tool function_from(const document &definition, const char *schema_key = "parameters");
document definition_of(const tool &offered);

// Reads OpenAI's `tool_choice`, which llama-server knows only as a word.
void choose_tools(conversation &chat);

// A call's arguments, which some protocols write as JSON in a string.
std::string arguments_text(const document &arguments);

// A file in a data URL: text, a picture, or else unseen.
part file_part(const std::string &name, const std::string &url);

// What a vendor's own tool did earlier, as JSON without what is encrypted or binary.
part record_part(const document &item);

} // namespace ambient::api
