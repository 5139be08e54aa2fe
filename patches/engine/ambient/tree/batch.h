// Batches, which are plain arrays in some trees and objects in others.
#pragma once

#include "ambient/tree/traits.h"
#include "llama.h"

#include <memory>
#include <vector>

// What the server has just decoded, under the name that it has in server_context_impl::decode.
#if AMBIENT_TREE_DRAFTS_FROM_BATCH_OBJECTS
#define AMBIENT_DECODED_BATCH batch.view
#else
#define AMBIENT_DECODED_BATCH batch_view
#endif

namespace ambient {

struct batch_row {
    llama_token token; // LLAMA_TOKEN_NULL for a row of an image
    llama_pos position;
    llama_seq_id sequence;
    bool is_output;
};

using batch_rows = std::vector<batch_row>;

template <typename Batch> int32_t size_of(const Batch &batch) {
#if AMBIENT_TREE_DRAFTS_FROM_BATCH_OBJECTS
    return batch.size();
#else
    return batch.n_tokens;
#endif
}

// Of a batch as the server and the drafters have it.
template <typename Batch> batch_rows rows_of(const Batch &batch) {
    batch_rows rows(size_of(batch));
    for (size_t i = 0; i < rows.size(); i++) {
#if AMBIENT_TREE_DRAFTS_FROM_BATCH_OBJECTS
        const auto &row = batch.tokens[i];
        rows[i] = {row.id, row.pos[0], row.seq_id, row.output};
#else
        rows[i] = {batch.token && !batch.embd ? batch.token[i] : LLAMA_TOKEN_NULL, batch.pos[i], batch.seq_id[i][0],
                   batch.logits && batch.logits[i]};
#endif
    }
    return rows;
}

// For rows of text. Returns upstream's status, which is zero for success.
inline int32_t decode_rows(llama_context *context, batch_rows rows) {
#if AMBIENT_TREE_HAS_BATCH_OBJECTS
    const std::unique_ptr<llama_batch_ext, void (*)(llama_batch_ext *)> batch(llama_batch_ext_init(context),
                                                                              llama_batch_ext_free);
    for (const batch_row &row : rows) {
        const int32_t index = llama_batch_ext_add_token(batch.get(), row.sequence, row.token);
        if (index < 0) {
            return -1;
        }
        llama_batch_ext_set_pos(batch.get(), index, &row.position);
        llama_batch_ext_set_output_logits(batch.get(), index, row.is_output);
    }
    return llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get());
#else
    std::vector<llama_token> tokens;
    std::vector<llama_pos> positions;
    std::vector<llama_seq_id *> owners;
    std::vector<int8_t> outputs;
    for (batch_row &row : rows) {
        tokens.push_back(row.token), positions.push_back(row.position);
        owners.push_back(&row.sequence), outputs.push_back(row.is_output);
    }
    std::vector<int32_t> ones(rows.size(), 1);
    return llama_decode(context, {int32_t(rows.size()), tokens.data(), nullptr, positions.data(), ones.data(),
                                  owners.data(), outputs.data()});
#endif
}

} // namespace ambient
