#include "ambient/api/door.h"

#include "ambient/tree/listening.h"

#include <arpa/inet.h>

#include <algorithm>
#include <set>

namespace ambient::api {
namespace {

// Set before the server listens.
struct {
    std::set<std::string> origins, hosts;
    bool is_loopback = true;
} allowed;

std::string lower_case(std::string text) {
    std::transform(text.begin(), text.end(), text.begin(), [](unsigned char letter) { return std::tolower(letter); });
    return text;
}

std::string after_scheme(const std::string &origin) {
    const size_t end = origin.find("://");
    return end == origin.npos ? origin : origin.substr(end + 3);
}

// Without the port, the brackets of an address, or a last dot.
std::string name_of(const std::string &host) {
    const std::string name = host[0] == '[' ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
    return name.substr(0, name.find_last_not_of('.') + 1);
}

bool is_in(const std::string &name, const std::string &domain) { return string_ends_with("." + name, "." + domain); }

bool is_address(const std::string &name) {
    in6_addr ignored;
    return inet_pton(AF_INET, name.c_str(), &ignored) == 1 || inet_pton(AF_INET6, name.c_str(), &ignored) == 1;
}

bool is_loopback(const std::string &name) {
    return is_in(name, "localhost") || name == "::1" || (is_address(name) && name.rfind("127.", 0) == 0);
}

// Only the local network can give out such a name.
bool is_private(const std::string &name) {
    const std::string domains[] = {"local", "lan", "internal", "home.arpa"};
    return name.find('.') == name.npos ||
           std::any_of(std::begin(domains), std::end(domains), [&](const auto &each) { return is_in(name, each); });
}

bool admits_host(const std::string &name, bool is_from_page) {
    if (name.empty() || is_address(name) || is_loopback(name) || allowed.hosts.count(name)) {
        return true;
    }
    return allowed.is_loopback ? is_private(name) && !is_from_page : is_private(name) || !is_from_page;
}

bool admits_origin(const std::string &origin, const std::string &host) {
    // To llama-server, this entry means every page on this machine.
    const bool is_local = allowed.origins.count("localhost") && is_loopback(name_of(after_scheme(origin)));
    return origin == "http://" + host || origin == "https://" + host || allowed.origins.count(origin) || is_local;
}

} // namespace

void open_door(common_params &params) {
    const std::vector<std::string> hosts = hosts_of(params);
    allowed.is_loopback = std::all_of(hosts.begin(), hosts.end(), is_loopback);
    const std::string list = params.cors_origins_explicit ? lower_case(params.cors_origins) : "";
    for (const std::string &written : string_split<std::string>(list, ',')) {
        const std::string entry = string_strip(written);
        allowed.origins.insert(entry.substr(0, entry.find_last_not_of('/') + 1));
        allowed.hosts.insert(name_of(after_scheme(entry.substr(0, entry.find_last_not_of('/') + 1))));
    }
    params.cors_origins = "*";
}

bool is_wide_open(const common_params &params) { return allowed.origins.count("*") && params.api_keys.empty(); }

std::string refusal_of(const visit &headers) {
    const std::string host = lower_case(headers.host), origin = lower_case(headers.origin);
    const std::string remedy = "; if it is yours, add it to `allow` in the profile";
    if (allowed.origins.count("*")) {
        return "";
    }
    // A page's GET to its own name has no origin. Over plain HTTP, a browser still names a language, which no page can
    // remove, and no mode, which Node's fetch always does.
    const bool is_bare_get = !allowed.is_loopback && headers.is_get_with_language && headers.fetch_mode.empty();
    if (!admits_host(name_of(host), !origin.empty() || is_bare_get)) {
        return "this server does not answer to the name " + name_of(host) + remedy;
    }
    if (!origin.empty()) {
        return admits_origin(origin, host) ? "" : "this server does not answer pages of " + origin + remedy;
    }
    // A page that embeds an address sends no origin. A link to the chat page may be anywhere.
    const bool is_embedded = headers.fetch_site.find("-site") != std::string::npos && headers.fetch_mode != "navigate";
    return is_embedded ? "this server cannot be embedded in another site's page" : "";
}

} // namespace ambient::api
