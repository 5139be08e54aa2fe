// Remembers responses and their items by id, in memory alone. What was used longest ago is forgotten first.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace ambient::api {

class response_store {
  public:
    // What the containers take for one entry, beside its id and text.
    static constexpr size_t entry_bytes = 256;

    explicit response_store(size_t most_bytes = 64 << 20) : most_bytes(most_bytes) {}

    // The id must be new. A text that is larger than the whole store is not kept.
    void insert(const std::string &id, std::string text) {
        entry added = {id, std::make_shared<const std::string>(std::move(text))};
        if (size_of(added) > most_bytes) {
            return;
        }
        const std::lock_guard lock(guard);
        bytes += size_of(added);
        places[id] = by_use.insert(by_use.end(), std::move(added));
        while (bytes > most_bytes) {
            forget(by_use.begin());
        }
    }

    // Null if the id has gone. Otherwise it counts as used now.
    std::shared_ptr<const std::string> find(const std::string &id) {
        const std::lock_guard lock(guard);
        const auto found = places.find(id);
        if (found == places.end()) {
            return nullptr;
        }
        by_use.splice(by_use.end(), by_use, found->second);
        return found->second->text;
    }

    void erase(const std::string &id) {
        const std::lock_guard lock(guard);
        if (const auto found = places.find(id); found != places.end()) {
            forget(found->second);
        }
    }

  private:
    struct entry {
        std::string id;
        std::shared_ptr<const std::string> text;
    };

    const size_t most_bytes;
    std::mutex guard;
    size_t bytes = 0;
    std::list<entry> by_use;
    std::unordered_map<std::string, std::list<entry>::iterator> places;

    static size_t size_of(const entry &kept) { return entry_bytes + kept.id.size() + kept.text->capacity(); }

    void forget(std::list<entry>::iterator place) {
        bytes -= size_of(*place);
        places.erase(place->id);
        by_use.erase(place);
    }
};

} // namespace ambient::api
