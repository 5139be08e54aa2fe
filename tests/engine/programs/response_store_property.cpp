// Runs random inserts, look-ups and erasures on the store of responses and on a plain list, which must agree.
#include "ambient/api/protocols/response-store.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

int main(int, char **arguments) {
    using ambient::api::response_store;
    constexpr size_t most_bytes = 8000;
    std::mt19937 random(std::stoul(arguments[1]));
    response_store store(most_bytes);
    // The id and the text of each entry, with the one that was used longest ago first.
    std::vector<std::pair<std::string, std::string>> due;
    const auto size_of = [](const auto &entry) {
        return response_store::entry_bytes + entry.first.size() + entry.second.size();
    };
    int ids = 0, hits = 0, evictions = 0, refusals = 0;
    for (int step = 0; step < 20000; step++) {
        const std::string id = std::to_string(ids - int(random() % 20));
        const auto place = std::find_if(due.begin(), due.end(), [&](const auto &entry) { return entry.first == id; });
        if (const unsigned action = random() % 8; action == 0) {
            store.erase(id);
            due.erase(place, place + (place != due.end()));
        } else if (action < 4) {
            const size_t length = 32 + random() % (random() % 30 ? 900 : 2 * most_bytes);
            const std::pair entry = {std::to_string(++ids), std::string(length, char('a' + step % 26))};
            store.insert(entry.first, entry.second);
            refusals += size_of(entry) > most_bytes;
            due.insert(due.end(), size_of(entry) <= most_bytes, entry);
            size_t bytes = 0;
            const auto first_lost = std::find_if(
                due.rbegin(), due.rend(), [&](const auto &each) { return (bytes += size_of(each)) > most_bytes; });
            evictions += first_lost != due.rend();
            due.erase(due.begin(), first_lost.base());
        } else if (const auto found = store.find(id); bool(found) != (place != due.end())) {
            return std::printf("step %d: the store is wrong about having %s\n", step, id.c_str());
        } else if (found) {
            if (*found != place->second) {
                return std::printf("step %d: the text of %s has changed\n", step, id.c_str());
            }
            std::rotate(place, place + 1, due.end());
            hits++;
        }
    }
    std::printf("hits=%d\nevictions=%d\nrefusals=%d\n", hits, evictions, refusals);
}
