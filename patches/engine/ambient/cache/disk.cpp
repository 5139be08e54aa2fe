#include "ambient/cache/disk.h"

#include "ambient/core/options.h"
#include "llama-impl.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cinttypes>
#include <csignal>
#include <cstring>
#include <set>
#include <utility>

namespace ambient {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t mark = 0x0200434b53444d41; // "AMDSKC" and a version
constexpr const char *of_state = ".state", *of_page = ".page", *unfinished = ".partial";

// A folder's lock file says this while the folder holds no conversation.
constexpr std::string_view only_instructions = "instructions";

// Shorter instructions are read as soon as they are loaded.
constexpr int64_t least_tokens = 32;

// A disk wears, so writing as much as the limit takes this long. The last write, at the end, does not wait.
constexpr std::chrono::minutes time_to_fill(30);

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

size_t bytes_of(const std::vector<fs::path> &files) {
    size_t bytes = 0;
    for (const fs::path &file : files) {
        std::error_code missing;
        const size_t size = fs::file_size(file, missing);
        bytes += missing ? 0 : size;
    }
    return bytes;
}

std::string lock_of(const fs::path &folder) { return folder.string() + ".lock"; }

// Returns an open file that holds the lock, or -1.
int lock(const fs::path &folder) {
    const int file = open(lock_of(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0) {
        close(file);
        return -1;
    }
    return file;
}

// A little more than one of its files takes: that of a page, or after those the state's.
size_t bytes_for(const checkpoint &each, size_t file) {
    constexpr size_t of_framing = 256;
    if (file < each.pages.size()) {
        return each.pages[file]->rows->size + each.pages[file]->cells.size() * sizeof(cell) + of_framing;
    }
    return each.state.values->on_host->size + each.state.framing.size() + each.state.of_drafter.size() +
           each.tokens * sizeof(llama_token) + of_framing * (1 + each.prompt->media.size());
}

// A file names its folder and itself, so it serves nowhere else.
void pass_head(record_file &record, const fs::path &file) {
    const std::string name = file.parent_path().filename() / file.filename();
    checksum sum;
    sum.add(name.data(), name.size());
    record.expect(mark, "another release wrote it");
    record.expect(sum.value, "it was made for other tokens, weights or settings");
}

// A file that cannot be read is deleted, so that it is written again.
template <typename Read> bool read(const fs::path &file, host_tier &tier, Read contents) try {
    record_file record(file, 0, tier);
    pass_head(record, file);
    contents(record);
    return true;
} catch (const std::exception &error) {
    LLAMA_LOG_WARN("ambient: passing over %s: %s\n", file.c_str(), error.what());
    std::error_code ignored;
    fs::remove(file, ignored);
    return false;
}

// Writes one of a checkpoint's files, in the order of `bytes_for`.
void write(checkpoint &each, size_t number, const fs::path &file) {
    const fs::path partial = fs::path(file).replace_extension(unfinished);
    try {
        record_file record(partial);
        fs::permissions(partial, fs::perms::owner_read | fs::perms::owner_write);
        pass_head(record, file);
        if (number < each.pages.size()) {
            kv_page page = *each.pages[number];
            record.list(page.cells);
            record.values(page.rows);
        } else {
            record.point(each);
            record.values(each.state.values->on_host);
        }
        record.seal();
        fs::rename(partial, file);
    } catch (const std::exception &) {
        fs::remove(partial);
        throw;
    }
}

} // namespace

void disk_mirror::trim_folders(const path &root, const path &own, size_t room) {
    std::error_code ignored;
    std::multimap<fs::file_time_type, path, std::greater<>> others;
    for (const fs::directory_entry &entry : fs::directory_iterator(root, ignored)) {
        if (entry.is_directory(ignored) && entry.path() != own && is_name(entry.path().filename())) {
            others.emplace(entry.last_write_time(ignored), entry.path());
        }
    }
    size_t bytes = 0;
    for (const auto &[time, other] : others) {
        const int file = lock(other);
        if (file < 0) {
            continue;
        }
        std::string contents;
        std::ifstream(lock_of(other)) >> contents;
        bytes += contents == only_instructions ? bytes_of(files_in(other)) : 0;
        if (contents != only_instructions || bytes > room) {
            for (const path &each : files_in(other)) {
                fs::remove(each, ignored);
            }
            fs::remove(other, ignored);
        }
        close(file);
    }
}

disk_mirror::disk_mirror(settings given) : given(given), folder(given.root / name_of(given.identity)) {
    trim_folders(given.root, folder, SIZE_MAX);
}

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
    const bool is_conversation = given.keeps_conversations && each.kind != place_kind::fleeting;
    return each.tokens >= least_tokens && (each.kind == place_kind::instructions ? each.is_shared : is_conversation);
}

// Those of its pages, and then of its state. Each is named by a chained hash of the tokens up to its end.
std::vector<fs::path> disk_mirror::files_of(const checkpoint &each) const {
    const prefix &text = *each.prompt;
    checksum sum = {given.identity};
    sum.add(text.adapters.data(), text.adapters.size());
    std::vector<path> files;
    auto image = text.media.begin();
    for (size_t page = 0; page < each.all_pages(); page++) {
        sum.add(&text.tokens[page * kv_page::most_tokens], each.tokens_in_page(page) * sizeof(llama_token));
        for (; image != text.media.end() && image->first < each.end_of_page(page); ++image) {
            sum.add(image->second.data(), image->second.size());
        }
        files.push_back(folder / (name_of(sum.value) + of_page));
    }
    files.push_back(folder / (name_of(sum.value) + of_state));
    return files;
}

std::vector<checkpoint> disk_mirror::load(const sequence_memory &memory, size_t host_bytes) {
    std::vector<checkpoint> loaded;
    std::map<path, std::shared_ptr<const kv_page>> pages;
    const auto read_page = [&](const path &file, int64_t tokens) {
        return read(file, *memory.host, [&](record_file &record) {
            kv_page page;
            record.list(page.cells);
            record.values(page.rows);
            record.seal();
            require(memory.fits(page, tokens), "it is for another cache");
            pages[file] = std::make_shared<kv_page>(std::move(page));
        });
    };
    const auto read_checkpoint = [&](record_file &record) {
        checkpoint found;
        record.point(found);
        found.is_shared = true; // since no other instructions are written
        if (!keeps(found)) {
            return;
        }
        const std::vector<path> files = files_of(found);
        size_t bytes = blob::rounded(record.bytes_left());
        for (size_t i = 0; i < found.all_pages(); i++) {
            bytes += pages.count(files[i]) ? 0 : blob::rounded(found.tokens_in_page(i) * memory.token_bytes());
        }
        if (bytes > host_bytes) {
            unloaded.push_back(found);
            return;
        }
        host_bytes -= bytes;
        record.values(found.state.values->on_host);
        record.seal();
        for (size_t i = 0; i < found.all_pages(); i++) {
            require(pages.count(files[i]) || read_page(files[i], found.tokens_in_page(i)), "it lacks a page");
            found.pages.push_back(pages[files[i]]);
        }
        loaded.push_back(found);
    };
    for (const path &file : files_in(folder)) {
        if (file.extension() == of_state) {
            read(file, *memory.host, read_checkpoint);
        }
    }
    LLAMA_LOG_INFO("ambient: loaded %zu checkpoints from %s\n", loaded.size(), folder.c_str());
    return loaded;
}

void disk_mirror::unload(const checkpoint &each) { unloaded.emplace_back(each.detached(nullptr)).pages.clear(); }

void disk_mirror::erase_unloaded(const prefix &start) {
    unloaded.remove_if([&](const checkpoint &each) { return each.prompt->shares(start, start.size()); });
}

void disk_mirror::follow(ranking wanted) {
    for (const checkpoint &each : unloaded) {
        wanted.emplace(0, each);
    }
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
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, nullptr);

    using clock = std::chrono::steady_clock;
    clock::time_point next_write;
    std::optional<ranking> due;
    for (std::unique_lock<std::mutex> lock(mutex); pending || due || !is_ending;) {
        const auto wake = due ? next_write : clock::now() + time_to_fill;
        changed.wait_until(lock, wake, [&] { return pending || is_ending; });
        due = pending ? std::exchange(pending, std::nullopt) : std::move(due);
        const bool may_write = is_ending || clock::now() >= next_write;
        lock.unlock();
        const double share = due ? double(update(*due, may_write)) / double(given.most_bytes) : 0;
        if (may_write) {
            next_write = clock::now() + std::chrono::duration_cast<clock::duration>(share * time_to_fill);
            due.reset();
        }
        lock.lock();
        statistics().is_writing = pending || due;
    }
}

// False if another server writes to it.
bool disk_mirror::take_folder() {
    if (fs::create_directories(given.root)) {
        fs::permissions(given.root, fs::perms::owner_all);
    }
    lock_file = lock_file < 0 ? lock(folder) : lock_file;
    if (lock_file < 0) {
        require(errno == EWOULDBLOCK, std::strerror(errno));
        return false;
    }
    fs::create_directory(folder);
    fs::permissions(folder, fs::perms::owner_all);
    return true;
}

// Takes what does not fit off the list first. False if the folder is not ours to change.
bool disk_mirror::delete_unlisted(ranking &due) {
    size_t bytes = 0;
    std::set<path> staying;
    for (auto each = due.begin(); each != due.end();) {
        const std::vector<path> files = files_of(each->second);
        size_t more = 0;
        for (size_t i = 0; i < files.size(); i++) {
            if (!staying.count(files[i])) {
                more += each->second.is_paged() ? bytes_for(each->second, i) : bytes_of({files[i]});
            }
        }
        const bool fits = bytes + more <= given.most_bytes;
        if (fits) {
            bytes += more;
            staying.insert(files.begin(), files.end());
        }
        each = fits ? std::next(each) : due.erase(each);
    }
    if ((due.empty() && !fs::exists(folder)) || !take_folder()) {
        return false;
    }
    for (const path &each : files_in(folder)) {
        if (!staying.count(each)) {
            fs::remove(each);
        }
    }
    std::ofstream(lock_of(folder)) << (given.keeps_conversations ? "" : only_instructions);
    trim_folders(given.root, folder, given.most_bytes - bytes);
    return true;
}

// Returns the bytes that it wrote. Old files go first, so that the limit holds throughout.
size_t disk_mirror::update(ranking &due, bool may_write) {
    size_t written = 0;
    try {
        if (!delete_unlisted(due)) {
            return 0;
        }
        for (auto &[worth, each] : due) {
            const std::vector<path> files = files_of(each);
            for (size_t i = 0; may_write && each.is_paged() && i < files.size(); i++) {
                if (!fs::exists(files[i])) {
                    written += bytes_for(each, i);
                    write(each, i, files[i]);
                }
            }
        }
        has_failed = has_failed && !may_write;
        statistics().disk_bytes = bytes_of(files_in(folder));
    } catch (const std::exception &error) {
        if (!std::exchange(has_failed, true)) {
            LLAMA_LOG_WARN("ambient: cannot write the cache to %s, so a restart will read its prompts again: %s\n",
                           folder.c_str(), error.what());
        }
    }
    return written;
}

} // namespace ambient
