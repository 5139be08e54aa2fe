// Feeds the readers of a saved slot's appendix, and of the cache's files. It starts from a sound file of each kind,
// which it writes to the corpus.
#include "ambient/cache/records.cpp"
#include "ambient/cache/slot-files.cpp"

#include <sys/mman.h>
#include <unistd.h>

namespace {

using namespace ambient;

const auto tier = std::make_shared<host_tier>(nullptr);
const int descriptor = memfd_create("input", 0);
const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
const model_samples model(path, {path}, hash_kind::xxh3), of_version_1(path, {path}, hash_kind::standard);

// These two pass the fields that cache/disk.cpp does.
void pass_state(record_file &record, checkpoint &each) {
    record.point(each);
    record.values(each.state.values->on_host);
}

void pass_page(record_file &record, kv_page &page) {
    record.list(page.cells);
    record.values(page.rows);
}

template <typename Read> void read_or_refuse(Read read) try { read(); } catch (const std::runtime_error &) {
}

} // namespace

extern "C" int LLVMFuzzerInitialize(int *count, char ***arguments) {
    const std::string corpus = (*arguments)[*count - 1];
    if (!std::filesystem::is_directory(corpus) || std::filesystem::exists(corpus + "/slot")) {
        return 0;
    }
    const auto bytes = tier->allocate(16);
    bytes->for_each_block([](uint8_t *start, size_t size) { std::fill_n(start, size, 1); });
    checkpoint each;
    each.prompt = std::make_shared<prefix>(prefix{"adapter", {1, LLAMA_TOKEN_NULL, 3}, {{1, "image 1"}}});
    each.tokens = 3;
    each.state.values = std::make_shared<snapshot>(snapshot{0, 2, 0, nullptr, bytes});
    kv_page page = {{cell(), cell()}, bytes};
    record_file of_state(corpus + "/state"), of_page(corpus + "/page"), of_slot(corpus + "/slot");
    pass_state(of_state, each);
    pass_page(of_page, page);
    for (const uint64_t field : {mark_of(hash_kind::xxh3), model.weights, uint64_t(0)}) {
        of_slot.expect(field, "");
    }
    std::string adapters = model.adapters[0], drafter = "rows";
    of_slot.list(adapters);
    of_slot.list(drafter);
    of_slot.length(1, 1);
    pass_state(of_slot, each);
    for (record_file *record : {&of_state, &of_page, &of_slot}) {
        record->seal();
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, data, size, 0) != ssize_t(size)) {
        __builtin_trap();
    }
    read_or_refuse([] { slot_appendix().read(path, model, of_version_1, *tier); });
    read_or_refuse([] {
        record_file record(path, 0, *tier);
        checkpoint each;
        pass_state(record, each);
        record.seal();
    });
    read_or_refuse([] {
        record_file record(path, 0, *tier);
        kv_page page;
        pass_page(record, page);
        record.seal();
    });
    return 0;
}
