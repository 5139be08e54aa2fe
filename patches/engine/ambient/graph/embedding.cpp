// Embedding rows go to the card as they lie in the file. ggml would unpack them on one thread, while the card waits.
#include "ambient/graph/builder.h"

#include <numeric>

namespace ambient {

obstacle builder::unpack_obstacle(ggml_tensor *table) const {
    if (!table->buffer || !ggml_backend_buffer_is_host(table->buffer)) {
        return obstacle::distant_table;
    }
    ggml_tensor *row = ggml_new_tensor_1d(ctx0, table->type, table->ne[0]);
    const ggml_tensor *lookup = ggml_get_rows(ctx0, row, ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, 1));
    return unless(ggml_backend_supports_op(backend, lookup), obstacle::table_type);
}

bool builder::can_fetch(feature reader, ggml_tensor *table) const {
    return own.embedding && allows(reader, unpack_obstacle(table));
}

ggml_tensor *builder::unpack(ggml_tensor *table, ggml_tensor *packed) {
    if (!row_numbers) {
        ggml_tensor *numbers = ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, n_tokens);
        ggml_set_input(numbers);
        res->add_input(std::make_unique<filled_input>([numbers](const llama_ubatch &) {
            std::vector<int32_t> each(numbers->ne[0]);
            std::iota(each.begin(), each.end(), 0);
            ggml_backend_tensor_set(numbers, each.data(), 0, ggml_nbytes(numbers));
        }));
        row_numbers = uploaded(numbers);
    }
    ggml_tensor *unpacked = ggml_get_rows(ctx0, packed, ggml_view_1d(ctx0, row_numbers, packed->ne[1], 0));
    ggml_backend_sched_set_tensor_backend(sched, unpacked, backend);
    return in_ordinary_basis(ctx0, model, table, unpacked);
}

ggml_tensor *builder::embed_on_device(ggml_tensor *table, rows run) {
    if (!allows(feature::embedding, unpack_obstacle(table))) {
        return nullptr;
    }
    ggml_tensor *packed = ggml_new_tensor_2d(ctx0, table->type, table->ne[0], run.count);
    ggml_set_input(packed);
    // Reading a pinned copy lets the system drop the file's pages.
    res->add_input(std::make_unique<filled_input>([=, pinned = own.embedding](const llama_ubatch &ubatch) {
        const uint8_t *all = pinned ? pinned->bytes : static_cast<const uint8_t *>(table->data);
        const size_t bytes = table->nb[1];
        for (int64_t row = 0; row < run.count; row++) {
            ggml_backend_tensor_set(packed, all + ubatch.token[run.first + row] * bytes, row * bytes, bytes);
        }
    }));
    return unpack(table, uploaded(packed));
}

ggml_tensor *builder::fetch_embeddings(ggml_tensor *table, ggml_tensor *tokens, ggml_tensor *drafts) {
    // The graph keeps the table alive.
    const auto pinned = own.embedding;
    res->add_input(std::make_unique<filled_input>([pinned](const llama_ubatch &) {}));
    const fetch_op op = {pinned->bytes, int32_t(table->nb[1]), int32_t(tokens->ne[0]), nullptr, nullptr, nullptr};
    ggml_tensor *packed = node(op, {tokens, drafts}, {table->ne[0], tokens->ne[0], 1}, table->type);
    return unpack(table, ggml_set_name(packed, "ambient_fetch"));
}

ggml_tensor *builder::embed_with_drafts(ggml_tensor *table) {
    ggml_tensor *codes = ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, n_tokens);
    ggml_set_input(codes);
    res->add_input(std::make_unique<round_input>(own.round, [codes](draft_round &round, const llama_ubatch &ubatch) {
        for (int64_t row = 0; row < codes->ne[0]; row++) {
            const int32_t draft = round.draft_at(ubatch.token[row], ubatch.seq_id[row][0], ubatch.pos[row]);
            const int32_t code = draft < 0 ? ubatch.token[row] : fetch_op::code_of_draft(draft);
            ggml_backend_tensor_set(codes, &code, row * sizeof code, sizeof code);
        }
    }));
    return fetch_embeddings(table, uploaded(codes), own.round->drafted_ids());
}

} // namespace ambient
