#include "ambient/cache/disk.h"

#include "ambient/core/options.h"
#include "llama-impl.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <set>
#include <utility>

namespace ambient {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t mark = 0x0100434b53444d41; // "AMDSKC" and a version
constexpr const char *of_state = ".state", *of_page = ".page", *unfinished = ".partial";

// Shorter instructions are read as soon as they are loaded.
constexpr int64_t least_tokens = 32;

// A disk wears, so writing as much as the limit takes this long. The last write, at the end, does not wait.
constexpr std::chrono::duration<double> time_to_fill = std::chrono::minutes(30);

std::string name_of(uint64_t value) { return format("%016" PRIx64, value); }

bool is_name(const std::string &text) {
    return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Only files that we could have written.
std::vector<fs::path> files_in(const fs::path &folder) {
    std::vector<fs::path> found;
    std::error_code missing;
    for (const fs::path &file : fs::directory_iterator(folder, missing)) {
        const fs::path kind = file.extension();
        if (is_name(file.stem()) && (kind == of_state || kind == of_page || kind == unfinished)) {
            found.push_back(file);
        }
    }
    std::sort(found.begin(), found.end());
    return found;
}

size_t bytes_in(const fs::path &folder) {
    size_t bytes = 0;
    for (const fs::path &file : files_in(folder)) {
        bytes += fs::file_size(file);
    }
    return bytes;
}

// Returns an open file that holds the lock, or -1.
int lock(const fs::path &folder) {
    const int file = open((folder.string() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0 ? close(file), -1 : file;
}

// A little more than its files take, without the pages that are in `counted`. Adds its own to those.
size_t count_bytes(const checkpoint &each, const blob &state, std::set<const blob *> &counted) {
    constexpr size_t of_framing = 256;
    size_t bytes = state.size + each.state.framing.size() + each.state.of_drafter.size() + of_framing +
                   (each.tokens + 2 * each.pages.size()) * sizeof(llama_token) + of_framing * each.prompt->media.size();
    for (const auto &page : each.pages) {
        if (counted.insert(page->rows.get()).second) {
            bytes += page->rows->size + page->cells.size() * sizeof(cell) + of_framing;
        }
    }
    return bytes;
}

} // namespace

disk_mirror::disk_mirror(settings given) : given(given), folder(given.root / name_of(given.identity)) {}

disk_mirror::~disk_mirror() {
    if (writer.joinable()) {
        std::unique_lock<std::mutex> lock(mutex);
        is_ending = true;
        lock.unlock();
        changed.notify_all();
        writer.join();
    }
    if (lock_file >= 0) {
        close(lock_file);
    }
}

bool disk_mirror::keeps(const checkpoint &each) const {
    return each.tokens >= least_tokens &&
           each.kind <= (given.keeps_conversations ? place_kind::passing : place_kind::instructions);
}

fs::path disk_mirror::file_of(uint64_t name, const char *extension) const {
    return folder / (name_of(name) + extension);
}

checkpoint disk_mirror::read(const path &file, const sequence_memory &memory,
                             std::map<uint64_t, std::shared_ptr<const kv_page>> &pages) {
    const auto opened = [&](const path &name) {
        record_file record(name, 0, *memory.host);
        record.expect(mark, "another release wrote it");
        record.expect(given.identity, "it was made with other weights or settings");
        return record;
    };
    filed_checkpoint found;
    std::vector<uint64_t> page_names;
    record_file record = opened(file);
    record.point(found);
    record.list(page_names);
    if (file != file_of(names[found.values] = record.seal(), of_state) || page_names.size() != found.kept.all_pages()) {
        throw std::runtime_error("the file is damaged");
    }
    for (const uint64_t name : keeps(found.kept) ? page_names : std::vector<uint64_t>()) {
        if (!pages.count(name)) {
            auto page = std::make_shared<kv_page>();
            try {
                record_file of_one_page = opened(file_of(name, of_page));
                of_one_page.page(*page);
                if ((names[page->rows] = of_one_page.seal()) != name) {
                    throw std::runtime_error("it has another page's name");
                }
            } catch (const std::exception &error) {
                throw std::runtime_error("one of its pages cannot be read: " + std::string(error.what()));
            }
            pages[name] = page;
        }
        if (!memory.fits(*pages[name], found.kept.tokens_in_page(found.kept.pages.size()))) {
            throw std::runtime_error("one of its pages is for another cache");
        }
        found.kept.pages.push_back(pages[name]);
    }
    return found.revived();
}

std::vector<checkpoint> disk_mirror::load(const sequence_memory &memory, size_t host_bytes) {
    std::vector<checkpoint> loaded;
    std::map<uint64_t, std::shared_ptr<const kv_page>> pages;
    std::set<const blob *> counted;
    size_t bytes = 0;
    for (const path &file : files_in(folder)) {
        try {
            if (file.extension() == of_state && bytes < host_bytes) {
                if (checkpoint found = read(file, memory, pages); keeps(found)) {
                    bytes += count_bytes(found, *found.state.values->on_host, counted);
                    loaded.push_back(std::move(found));
                }
            }
        } catch (const std::exception &error) {
            LLAMA_LOG_WARN("ambient: passing over %s: %s\n", file.c_str(), error.what());
        }
    }
    LLAMA_LOG_INFO("ambient: loaded %zu checkpoints from %s\n", loaded.size(), folder.c_str());
    return loaded;
}

void disk_mirror::follow(std::vector<filed_checkpoint> wanted) {
    const std::lock_guard<std::mutex> lock(mutex);
    pending = std::move(wanted);
    statistics().is_writing = true;
    if (!writer.joinable()) {
        writer = std::thread(&disk_mirror::keep_up, this);
    }
    changed.notify_all();
}

void disk_mirror::keep_up() {
    // A limit on the size of files is then an error like a full disk, and not the end of the process.
    sigset_t too_large;
    sigemptyset(&too_large), sigaddset(&too_large, SIGXFSZ), pthread_sigmask(SIG_BLOCK, &too_large, nullptr);

    std::unique_lock<std::mutex> lock(mutex);
    while (changed.wait(lock, [&] { return pending || is_ending; }), pending) {
        std::vector<filed_checkpoint> wanted = *std::exchange(pending, std::nullopt);
        lock.unlock();
        const double share = double(write(std::move(wanted))) / double(given.most_bytes);
        lock.lock();
        statistics().is_writing = pending.has_value();
        changed.wait_for(lock, share * time_to_fill, [&] { return is_ending; });
    }
}

bool disk_mirror::take_folder() {
    if (fs::create_directories(given.root)) {
        fs::permissions(given.root, fs::perms::owner_all);
    }
    if (lock_file < 0 && (lock_file = lock(folder)) < 0) {
        return errno == EWOULDBLOCK ? false : throw std::system_error(errno, std::generic_category());
    }
    fs::create_directory(folder);
    fs::permissions(folder, fs::perms::owner_all);
    return true;
}

// What other weights, settings and builds have left gives way, the oldest first.
void disk_mirror::trim_others(size_t own_bytes) const {
    std::multimap<fs::file_time_type, path, std::greater<>> others;
    for (const fs::directory_entry &entry : fs::directory_iterator(given.root)) {
        if (entry.is_directory() && entry.path() != folder && is_name(entry.path().filename())) {
            others.emplace(entry.last_write_time(), entry.path());
        }
    }
    for (const auto &[time, other] : others) {
        if (const int file = lock(other); file >= 0) {
            std::error_code ignored;
            if ((own_bytes += bytes_in(other)) > given.most_bytes) {
                for (const path &each : files_in(other)) {
                    fs::remove(each, ignored);
                }
                fs::remove(other, ignored);
            }
            close(file);
        }
    }
}

// Returns its name.
template <typename Write>
uint64_t disk_mirror::file(const std::shared_ptr<const blob> &bytes, const char *extension, size_t &written,
                           Write contents) {
    if (const auto known = names.find(bytes); known != names.end() && fs::exists(file_of(known->second, extension))) {
        return known->second;
    }
    const path partial = file_of(0, unfinished);
    fs::remove(partial);
    record_file record(partial);
    fs::permissions(partial, fs::perms::owner_read | fs::perms::owner_write);
    written += bytes->size;
    record.expect(mark, "");
    record.expect(given.identity, "");
    contents(record);
    const uint64_t name = record.seal();
    fs::rename(partial, file_of(name, extension));
    return names[bytes] = name;
}

// Returns the bytes that it wrote. Old files go first, so that the limit holds throughout.
size_t disk_mirror::write(std::vector<filed_checkpoint> wanted) {
    size_t written = 0, bytes = 0;
    try {
        std::set<const blob *> counted;
        std::set<path> staying;
        const auto spare = [&](const std::shared_ptr<const blob> &each, const char *extension) {
            if (const auto known = names.find(each); known != names.end()) {
                staying.insert(file_of(known->second, extension));
            }
        };
        for (auto each = wanted.begin(); each != wanted.end();) {
            std::set<const blob *> with_it = counted;
            const size_t more = count_bytes(each->kept, *each->values, with_it);
            if (bytes + more > given.most_bytes) {
                each = wanted.erase(each);
                continue;
            }
            bytes += more, counted = std::move(with_it);
            spare(each->values, of_state);
            for (const auto &page : each++->kept.pages) {
                spare(page->rows, of_page);
            }
        }
        if ((wanted.empty() && !fs::exists(folder)) || !take_folder()) {
            return 0;
        }
        for (const path &each : files_in(folder)) {
            if (!staying.count(each)) {
                fs::remove(each);
            }
        }
        trim_others(bytes);
        for (filed_checkpoint &each : wanted) {
            std::vector<uint64_t> page_names;
            for (const auto &page : each.kept.pages) {
                kv_page copy = *page;
                page_names.push_back(file(page->rows, of_page, written, [&](record_file &to) { to.page(copy); }));
            }
            file(each.values, of_state, written, [&](record_file &to) { to.point(each), to.list(page_names); });
        }
        has_failed = false;
        statistics().disk_bytes = bytes_in(folder);
    } catch (const std::exception &error) {
        std::error_code ignored;
        if (lock_file >= 0) {
            fs::remove(file_of(0, unfinished), ignored);
        }
        if (!std::exchange(has_failed, true)) {
            LLAMA_LOG_WARN("ambient: cannot write the cache to %s, so a restart will read its prompts again: %s\n",
                           folder.c_str(), error.what());
        }
    }
    for (auto each = names.begin(); each != names.end();) {
        each = each->first.expired() ? names.erase(each) : std::next(each);
    }
    return written;
}

} // namespace ambient
