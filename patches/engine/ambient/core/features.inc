// The engine's features, and what stands in their way. The engine, `plan` and docs/features.md all follow this table:
// code only detects obstacles. After a change, run `python3 tests/support/feature_table.py` to rewrite that page.
// A reader defines the macros that it wants, and the others expand to nothing.
#ifndef AMBIENT_FEATURE
#define AMBIENT_FEATURE(identifier, name, needs, purpose, cost)
#endif
#ifndef AMBIENT_GROUP
#define AMBIENT_GROUP(identifier, features)
#endif
#ifndef AMBIENT_OBSTACLE
#define AMBIENT_OBSTACLE(identifier, effect, features, why)
#endif

// The search for a fault switches off the later half of its suspects. So a feature comes after those that it needs, and
// `api` comes first: it changes what the model is asked, and must not be off while another feature is on trial.
AMBIENT_FEATURE(api, "api", nothing, "Requests and replies are adapted to what clients expect",
                "requests are read as llama.cpp reads them, which ignores some of their demands")
AMBIENT_FEATURE(matvec, "matvec", nothing, "The engine computes the ternary products of up to 64 columns",
                "decoding runs on llama.cpp's products, at half the speed or less")
AMBIENT_FEATURE(gemm, "gemm", nothing, "The engine computes the wider ternary products",
                "prompts are read at about half the speed")
AMBIENT_FEATURE(share, "share", nothing, "Matrices with the same input get one quantisation and one launch",
                "decoding is about a quarter slower")
AMBIENT_FEATURE(fuse_norm, "fuse-norm", nothing, "The quantiser computes the RMS norm before it",
                "decoding is about a sixth slower")
AMBIENT_FEATURE(fuse_swiglu, "fuse-swiglu", nothing, "The quantiser computes the SwiGLU before it",
                "decoding is a few per cent slower")
AMBIENT_FEATURE(fuse_gate, "fuse-gate", nothing, "The quantiser computes the gated norm or attention gate before it",
                "decoding is several per cent slower")
AMBIENT_FEATURE(fuse_quantiser, "fuse-quantiser", nothing, "A product of up to four columns quantises its own input",
                "decoding is a few per cent slower")
AMBIENT_FEATURE(state, "state", nothing, "The engine owns the recurrent state, with its kernel, journal and snapshots",
                "decoding and prompts are about a fifth slower, and each draft costs a whole state in memory")
AMBIENT_FEATURE(attention, "attention", matvec | gemm | fuse_gate, "All batches use the engine's attention kernels",
                "decoding is slower, the more so the longer the context")
AMBIENT_FEATURE(embedding, "embedding", nothing, "The card unpacks embedding rows",
                "the card waits while the host unpacks embedding rows")
AMBIENT_FEATURE(mask, "mask", state, "The card makes the attention mask of a batch of text that needs one",
                "long prompts are read a few per cent slower")
AMBIENT_FEATURE(uploads, "uploads", nothing, "All inputs of a round share one wait", "a round is a few per cent slower")
AMBIENT_FEATURE(sampling, "sampling", nothing, "Samplers get only the highest logits and the end of the prompt",
                "a round is about a fifth slower")
AMBIENT_FEATURE(sift, "sift", state | sampling, "The card sends only the highest logits to the host",
                "a round is a few per cent slower")
AMBIENT_FEATURE(bundles, "bundles", state | attention, "Any slots share a pass, and rejected drafts need no search",
                "requests at once are much slower, unless their slots are neighbours")
AMBIENT_FEATURE(captures, "captures", nothing, "Each shape of round keeps its graph, and its capture on a card",
                "a round that differs from the one before takes about half as long again")
AMBIENT_FEATURE(checkpoints, "checkpoints", nothing, "The engine keeps the store of checkpoints",
                "a turn that changes its history rereads hundreds of tokens, and a restart all of them")
AMBIENT_FEATURE(rooms, "rooms", checkpoints, "The engine chooses each request's slot",
                "conversations with the same instructions take turns on one slot while others stand empty")
AMBIENT_FEATURE(schedule, "schedule", nothing, "Short work goes first", "a short request waits behind a long prompt")
AMBIENT_FEATURE(parking, "parking", checkpoints | schedule, "Long work gives up its slot, and resumes later",
                "a short request that finds no free slot waits for a whole long reply")
AMBIENT_FEATURE(verify, "verify", nothing, "Drafts are verified one at a time",
                "drafted tokens have no log-probabilities, and a reply can end early at the context's end")
AMBIENT_FEATURE(hang_ups, "hang-ups", nothing, "The server looks for a closed connection every millisecond",
                "an abandoned request holds its slot for a second or more")
AMBIENT_FEATURE(hand_offs, "hand-offs", nothing, "The task queue stays on the decoding thread while slots generate",
                "a round is a few per cent slower")
AMBIENT_FEATURE(render, "render", nothing, "The chat template renders a conversation once, if its end allows that",
                "each request waits for two more renderings")
AMBIENT_FEATURE(tokenise, "tokenise", nothing, "Tokenised messages and lines of history are cached",
                "the whole prompt is tokenised again for each request")
AMBIENT_FEATURE(detokenise, "detokenise", nothing, "OpenAI replies do not turn the prompt back into text",
                "each reply waits while its prompt is turned back into text")
AMBIENT_FEATURE(draft_graph, "draft-graph", nothing, "An MTP drafter runs the engine's graph",
                "a round takes about half as long again")
AMBIENT_FEATURE(draft_layer, "draft-layer", draft_graph, "The drafter's own matrices use the engine's products",
                "a round is a few per cent slower")
AMBIENT_FEATURE(draft_chain, "draft-chain", draft_graph, "A round's drafts take one decode",
                "a round and a prompt are about a tenth slower")
AMBIENT_FEATURE(draft_head, "draft-head", draft_graph | matvec | state, "The drafter uses the model's ternary head",
                "a round is about a quarter slower")
AMBIENT_FEATURE(draft_vocabulary, "draft-vocabulary", draft_chain | draft_head, "The drafter scores only a shortlist",
                "drafts are scored on the whole vocabulary")
AMBIENT_FEATURE(draft_length, "draft-length", draft_chain, "Measured costs and chances choose a round's drafts",
                "every round has draft_max drafts, however many are accepted")
AMBIENT_FEATURE(draft_copy, "draft-copy", draft_length | state, "Drafts are copied from the prompt and earlier replies",
                "replies that restate their prompt come at as little as half the speed")
AMBIENT_FEATURE(draft_fetch, "draft-fetch", draft_chain | embedding, "The card fetches the drafter's embedding rows",
                "a round is a few per cent slower")
AMBIENT_FEATURE(draft_hand_over, "draft-hand-over", draft_fetch | state, "Drafts reach the model on the card",
                "a round is a few per cent slower")
AMBIENT_FEATURE(draft_block, "draft-block", nothing, "Measured costs and chances cut a DFlash drafter's block",
                "every round verifies the whole block")

AMBIENT_GROUP(products, matvec | gemm | share | fuse_norm | fuse_swiglu | fuse_gate | fuse_quantiser)
AMBIENT_GROUP(graph, products | state | attention | embedding | mask | uploads | sift | bundles | captures)
AMBIENT_GROUP(drafter, draft_graph | draft_layer | draft_chain | draft_head | draft_vocabulary | draft_length |
                       draft_copy | draft_fetch | draft_hand_over)

// What `idles` a feature leaves it nothing to do. Of several obstacles, the first one here is reported.
AMBIENT_OBSTACLE(no_drafter, idles, drafter, "there is no MTP drafter")
AMBIENT_OBSTACLE(no_block, idles, draft_block, "there is no DFlash drafter that alone drafts whole blocks")
AMBIENT_OBSTACLE(not_qwen35, idles, graph | drafter, "the model is not qwen35")
AMBIENT_OBSTACLE(not_hybrid, idles, checkpoints | rooms | parking, "the model is not a hybrid with whole attention")
AMBIENT_OBSTACLE(other_tokeniser, idles, tokenise, "the tokeniser is of another kind")
AMBIENT_OBSTACLE(drafter_inside, idles, draft_head, "the drafter is inside the model")
AMBIENT_OBSTACLE(no_shortlist, idles, draft_vocabulary, "--spec-draft-vocab is 0, or most of the vocabulary")
AMBIENT_OBSTACLE(no_copies, idles, draft_copy, "--spec-draft-copy is 0")
AMBIENT_OBSTACLE(no_fusion, idles, fuse_quantiser, "on Vulkan, the quantiser is a shader of its own")
AMBIENT_OBSTACLE(no_dense_product, idles, draft_layer, "on Vulkan, llama.cpp's shaders multiply those matrices")

// What `stops` a feature also stops those that need it.
AMBIENT_OBSTACLE(all_disabled, stops, graph | draft_graph, "AMBIENT_DISABLE is all")
AMBIENT_OBSTACLE(spread_layers, stops, graph | draft_graph, "the layers are spread over several devices")
AMBIENT_OBSTACLE(other_backend, stops, graph | draft_graph, "the engine has no kernels for this device or its driver")
AMBIENT_OBSTACLE(caches_on_host, stops, graph | draft_graph, "the caches are kept off the GPU")
AMBIENT_OBSTACLE(merged_matrices, stops, graph | draft_graph, "the file has merged matrices or a classifier")
AMBIENT_OBSTACLE(sliding_window, stops, graph | draft_graph, "the model has sliding-window attention")
AMBIENT_OBSTACLE(products_disabled, stops, products, "AMBIENT_DISABLE names both matvec and gemm")
AMBIENT_OBSTACLE(recurrent_shape, stops, state, "it needs heads of 128 and a convolution of 4")
AMBIENT_OBSTACLE(recurrent_type, stops, state, "the convolution or the gates are not F32")
AMBIENT_OBSTACLE(unfit_output, stops, attention, "the engine's products do not take attention's output projection")
AMBIENT_OBSTACLE(no_flash_attention, stops, attention | mask | draft_chain, "it needs flash attention")
AMBIENT_OBSTACLE(cache_type, stops, attention, "it needs keys and values of f16, q8_0 or q4_0")
AMBIENT_OBSTACLE(scaled_rope, stops, attention, "RoPE is scaled")
AMBIENT_OBSTACLE(attention_shape, stops, attention, "it needs heads of 256, at most 8 to a key head, and F32 norms")
AMBIENT_OBSTACLE(unified_cache, stops, mask | bundles, "the KV cache is unified")
AMBIENT_OBSTACLE(not_causal, stops, mask | bundles, "the attention is not plainly causal")
AMBIENT_OBSTACLE(large_vocabulary, stops, sift, "the vocabulary has over 262,144 tokens")
AMBIENT_OBSTACLE(unlocked_logits, stops, sift, "the host could not lock memory for the logits")
AMBIENT_OBSTACLE(no_checkpoints, stops, checkpoints, "checkpoints (--ctx-checkpoints) is 0")
AMBIENT_OBSTACLE(late_adapter, stops, checkpoints, "an adapter starts to act inside the prompt")
AMBIENT_OBSTACLE(other_memory, stops, checkpoints, "the model's memory is of another kind")
AMBIENT_OBSTACLE(drafter_memory, stops, checkpoints, "the drafter keeps more than a KV cache")
AMBIENT_OBSTACLE(no_pages, stops, parking, "it needs flash attention, and cache_ram_mib (--cache-ram) other than 0")
AMBIENT_OBSTACLE(mtp_layers, stops, draft_graph, "it needs one MTP layer")
AMBIENT_OBSTACLE(drafter_type, stops, draft_layer,
                 "it needs Q4_0, Q8_0, Q4_K or Q6_K weights, and widths in multiples of 1024")
AMBIENT_OBSTACLE(adapted_drafter, stops, draft_layer, "a weight of the drafter has an adapter or a scale")
AMBIENT_OBSTACLE(least_probability, stops, draft_chain, "draft_min_probability (--spec-draft-p-min) is above 0")
AMBIENT_OBSTACLE(chain_size, stops, draft_chain, "it needs a draft or more, and a micro-batch of over twice as many")
AMBIENT_OBSTACLE(hidden_width, stops, draft_chain, "the drafter's hidden state has another width than the model's")
AMBIENT_OBSTACLE(head_shape, stops, draft_head, "the model's head has another shape than the drafter's")
AMBIENT_OBSTACLE(unfit_head, stops, draft_head, "the engine's products do not take the model's head")
AMBIENT_OBSTACLE(no_room_for_copies, stops, draft_copy, "a round or a micro-batch has no room for more drafts")
AMBIENT_OBSTACLE(other_device, stops, draft_vocabulary | draft_hand_over, "the drafter is on another device")
AMBIENT_OBSTACLE(long_round, stops, draft_hand_over, "a round has over 31 drafts")

// What `limits` a feature concerns one tensor. The feature is reported as off, but those that need it go on.
AMBIENT_OBSTACLE(unfolded_weight, limits, products, "a weight is not folded PTQ1_0, PQ2_0 or Q2_0")
AMBIENT_OBSTACLE(rotation_shape, limits, products,
                 "it needs Hadamard blocks of 512, 1024 or 4096, widths in multiples of 1024, and heads of 128")
AMBIENT_OBSTACLE(distant_weight, limits, products, "a weight is on another device than the layers")
AMBIENT_OBSTACLE(scaled_weight, limits, products, "a weight has a scale of its own")
AMBIENT_OBSTACLE(norm_type, limits, fuse_norm, "it needs F32 norms on the layers' device")
AMBIENT_OBSTACLE(gate_shape, limits, fuse_gate, "it needs F32 norms and heads of the usual size")
AMBIENT_OBSTACLE(adapted_table, limits, embedding | draft_hand_over, "the embedding has an adapter or a scale")
AMBIENT_OBSTACLE(distant_table, limits, embedding | draft_fetch | draft_hand_over,
                 "an embedding table is not in host memory")
AMBIENT_OBSTACLE(table_type, limits, embedding | draft_fetch | draft_hand_over,
                 "the device cannot look up an embedding table's type")
AMBIENT_OBSTACLE(unlocked_table, limits, draft_fetch | draft_hand_over, "the host could not lock an embedding table")

#undef AMBIENT_FEATURE
#undef AMBIENT_GROUP
#undef AMBIENT_OBSTACLE
