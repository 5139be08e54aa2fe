#version 460
// recur_op. A workgroup keeps 32 columns of one head's state in registers, a team of eight threads to each. It prepares
// sixteen tokens at once, and then takes them one after another, so a run of any length has the bits of single steps.
#include "common.glsl"

layout(push_constant) uniform arguments {
    uint64_t qkv, alpha, beta, conv, dt_bias, decay_rate, controls, cache, results;
    uint key_heads, value_heads;
    int depth, capacity;
    uint row_floats, inputs_start, inputs_floats, journal_start, journal_floats, entry_floats, snapshot_start;
    float floor_added, floor_least;
};

layout(buffer_reference, buffer_reference_align = 8) restrict readonly buffer sequence_control {
    int row, which_half, live, first_token, tokens, snapshots;
    int snapshot_after[8];
    uint64_t snapshot_to[8];
    int is_prompt;
};

const int batch = 16, conv_history = 3, least_capacity = 3;
const uint team_size = 8, own_columns = 32, head_fours = delta_head / 4, fours_each = head_fours / team_size;

// The queries and keys of the new tokens, then the keys of the replayed ones.
shared vec4 vectors[3 * batch][head_fours];
shared float values[batch][own_columns], deltas[batch][own_columns], answers[batch][own_columns];
shared vec2 decays_and_betas[batch];
shared vec2 query_terms[batch]; // its factor, and its product with the key
shared float replayed_decays[batch];

#define head gl_WorkGroupID.y

uint team = thread / team_size, member = thread % team_size;
uint first_column = gl_WorkGroupID.x * own_columns, key_head = head % key_heads;
uint channel_fours = (2 * key_heads + value_heads) * head_fours;

sequence_control control;
uint64_t row;
int read_half, live, first_token, tokens;
int written_half, base_at; // see journal_plan
bool stores_base;
vec4 state[fours_each];

void make_plan() {
    stores_base = live < 0 || tokens > narrow_columns || live + tokens > (tokens == 1 ? least_capacity : capacity);
    const int revocable = control.is_prompt != 0 && tokens > narrow_columns ? 0 : depth;
    written_half = stores_base ? 1 - read_half : read_half;
    base_at = stores_base ? max(tokens - revocable, 0) : -live;
}

uint64_t inputs_of(int which_half) { return row + 4 * (inputs_start + which_half * inputs_floats); }

uint64_t entry_of(int which_half, int index) {
    return row + 4 * (journal_start + which_half * journal_floats + index * entry_floats);
}

uint64_t snapshot(int index) { return control.snapshot_to[index] + 4 * uint64_t(snapshot_start); }

vec4 input_of(int token, uint four) {
    const bool is_stored = token < 0 && live >= 0;
    const int place = is_stored ? conv_history + live + token : first_token + max(token, 0);
    const vec4 loaded = floats4_in(is_stored ? inputs_of(read_half) : qkv).at[place * channel_fours + four];
    return token < 0 && live < 0 ? vec4(0) : loaded;
}

mat4 taps_of(uint four) {
    floats4_in weights = floats4_in(conv + 64 * four);
    return transpose(mat4(weights.at[0], weights.at[1], weights.at[2], weights.at[3]));
}

vec4 convolved(int token, uint four, mat4 taps) {
    precise vec4 sum = vec4(0);
    [[unroll]] for (int tap = 0; tap <= conv_history; tap++) {
        sum = fma(taps[tap], input_of(token - conv_history + tap, four), sum);
    }
    return sum * sigmoid(sum);
}

vec2 over_team(vec4 first, vec4 second) {
    precise vec2 sums = vec2(sum_of(first), sum_of(second));
    [[unroll]] for (uint distance = 1; distance < team_size; distance *= 2) {
        sums += subgroupShuffleXor(sums, distance);
    }
    return sums;
}

// In a short run, the vectors, the values and the gates fall to different subgroups.
void convolve(int first, int count) {
    const uint is_key = thread / head_fours % 2,
               four = (is_key * key_heads + key_head) * head_fours + thread % head_fours;
    const int own = int(thread / (2 * head_fours)), valued = int(team) - batch, gated = int(thread) - 96;
    if (own < count) {
        const mat4 taps = taps_of(four);
        [[dont_unroll]] for (int index = own; index < count; index += 4) {
            vectors[2 * index + is_key][thread % head_fours] = convolved(first + index, four, taps);
        }
    }
    if (valued >= 0 && valued < count) {
        const uint own_four = (2 * key_heads + head) * head_fours + first_column / 4 + member;
        const vec4 mixed = convolved(first + valued, own_four, taps_of(own_four));
        [[unroll]] for (uint i = 0; i < 4; i++) { values[valued][4 * member + i] = mixed[i]; }
    }
    if (gated >= 0 && gated < count) {
        const uint at = (first_token + first + gated) * value_heads + head;
        const float raw = floats_in(alpha).at[at] + floats_in(dt_bias).at[head];
        const float decay = exp(floats_in(decay_rate).at[head] * (raw > 20 ? raw : log(1 + exp(raw))));
        decays_and_betas[gated] = vec2(decay, 1 / (1 + exp(-floats_in(beta).at[at])));
    }
}

// A team takes a token. Its key gets unit length here, and its query only through a factor of the answers.
void normalise(int count) {
    if (team < count) {
        vec4 key[fours_each];
        precise vec4 of_query = vec4(0), of_key = vec4(0), of_both = vec4(0);
        [[unroll]] for (uint i = 0; i < fours_each; i++) {
            const vec4 query = vectors[2 * team][i * team_size + member];
            key[i] = vectors[2 * team + 1][i * team_size + member];
            of_query = fma(query, query, of_query), of_key = fma(key[i], key[i], of_key),
            of_both = fma(query, key[i], of_both);
        }
        const vec2 factors = inversesqrt(max(over_team(of_query, of_key) + floor_added, floor_least));
        const float product = over_team(of_both, of_both).x * factors.y;
        [[unroll]] for (uint i = 0; i < fours_each; i++) {
            vectors[2 * team + 1][i * team_size + member] = key[i] * factors.y;
        }
        if (member == 0) {
            query_terms[team] = vec2(factors.x * inversesqrt(float(delta_head)), product);
        }
    }
}

// The one update, for new tokens and for replayed ones.
void update(const uint i, vec4 key, float delta, float decay) {
    precise const vec4 updated = fma(key, vec4(delta), state[i] * decay);
    state[i] = updated;
}

void load_entries(int first) {
    const int index = 2 * batch - 1 - int(team);
    if (index < batch && first + index < live) {
        floats4_in entry = floats4_in(entry_of(read_half, first + index));
        const vec4 some_deltas = entry.at[(key_heads + head) * head_fours + first_column / 4 + member];
        const float decay = floats_in(uint64_t(entry)).at[(key_heads + value_heads) * delta_head + head];
        [[unroll]] for (uint i = 0; i < fours_each; i++) {
            vectors[2 * batch + index][i * team_size + member] =
                entry.at[key_head * head_fours + i * team_size + member];
            deltas[index][4 * member + i] = some_deltas[i];
        }
        if (member == 0) {
            replayed_decays[index] = decay;
        }
    }
}

// The first sixteen entries are loaded already.
void replay() {
    for (int entry = 0; entry < live; entry++) {
        if (entry > 0 && entry % batch == 0) {
            barrier();
            load_entries(entry);
            barrier();
        }
        const uint index = entry % batch;
        [[unroll]] for (uint i = 0; i < fours_each; i++) {
            update(i, vectors[2 * batch + index][i * team_size + member], deltas[index][team], replayed_decays[index]);
        }
    }
}

// Of this thread's first part of the state, in fours.
uint state_place() { return (head * delta_head + first_column + team) * head_fours + member; }

void store_state(uint64_t to) {
    [[unroll]] for (uint i = 0; i < fours_each; i++) { floats4_out(to).at[state_place() + i * team_size] = state[i]; }
}

// The answer comes from the state before the update, so that its sum need not wait for the key's.
void take_token(uint index) {
    vec4 key[fours_each];
    precise vec4 of_key = vec4(0), of_query = vec4(0);
    [[unroll]] for (uint i = 0; i < fours_each; i++) {
        key[i] = vectors[2 * index + 1][i * team_size + member];
        of_key = fma(state[i], key[i], of_key);
        of_query = fma(state[i], vectors[2 * index][i * team_size + member], of_query);
    }
    const vec2 gates = decays_and_betas[index], terms = query_terms[index];
    const float value = values[index][team];
    const vec2 sums = over_team(of_key, of_query);
    precise const float delta = fma(-gates.x, sums.x, value) * gates.y;
    precise const float answer = fma(delta, terms.y, gates.x * sums.y) * terms.x;
    [[unroll]] for (uint i = 0; i < fours_each; i++) { update(i, key[i], delta, gates.x); }
    if (member == 0) {
        deltas[index][team] = delta, answers[index][team] = answer;
    }
}

void write_tokens(int first, int count) {
    const uint column = thread % own_columns;
    for (int index = int(thread / own_columns); index < count; index += int(threads / own_columns)) {
        const int token = first + index;
        floats_out(results).at[((first_token + token) * value_heads + head) * delta_head + first_column + column] =
            answers[index][column];
        if (token >= base_at) {
            const uint64_t entry = entry_of(written_half, token - base_at);
            floats_out(entry).at[(key_heads + head) * delta_head + first_column + column] = deltas[index][column];
            if (first_column == 0 && head == key_head) {
                floats4_out(entry).at[key_head * head_fours + column] = vectors[2 * index + 1][column];
            }
            if (first_column + column == 0) {
                floats_out(entry).at[(key_heads + value_heads) * delta_head + head] = decays_and_betas[index].x;
            }
        }
    }
}

// All workgroups of the sequence share this.
void copy_inputs(uint64_t to, int first, int count) {
    const uint start = (head * gl_NumWorkGroups.x + gl_WorkGroupID.x) * threads + thread;
    for (uint i = start; i < count * channel_fours; i += value_heads * gl_NumWorkGroups.x * threads) {
        floats4_out(to).at[i] = input_of(first + int(i / channel_fours), i % channel_fours);
    }
}

void main() {
    control = sequence_control(controls + gl_WorkGroupID.z * 128);
    row = cache + 4 * uint64_t(control.row) * row_floats;
    read_half = control.which_half, live = control.live, first_token = control.first_token, tokens = control.tokens;
    const int snapshots = control.snapshots;
    make_plan();
    [[unroll]] for (uint i = 0; i < fours_each; i++) {
        state[i] = live >= 0 ? floats4_out(row).at[state_place() + i * team_size] : vec4(0);
    }
    int taken = 0, next_snapshot = snapshots > 0 ? control.snapshot_after[0] + 1 : -1;
    load_entries(0);
    for (int first = 0; first < tokens; first += batch) {
        const int end = min(first + batch, tokens);
        convolve(first, end - first);
        barrier();
        normalise(end - first);
        if (first == 0) {
            replay();
        }
        barrier();
        // The inner loop runs up to the next place where the state is stored.
        for (int token = first; token < end;) {
            if (stores_base && token == base_at) {
                store_state(row);
            }
            const int stop =
                min(base_at > token ? min(base_at, end) : end, next_snapshot > token ? next_snapshot : end);
            [[dont_unroll]] for (; token < stop; token++) { take_token(token - first); }
            while (token == next_snapshot) {
                store_state(snapshot(taken++));
                next_snapshot = taken < snapshots ? control.snapshot_after[taken] + 1 : -1;
            }
        }
        barrier();
        write_tokens(first, end - first);
        barrier();
    }
    if (stores_base && base_at == tokens) {
        store_state(row);
    }
    const int first = stores_base ? base_at - conv_history : 0;
    copy_inputs(inputs_of(written_half) + 16 * (first - base_at + conv_history) * channel_fours, first, tokens - first);
    for (int index = 0; index < snapshots; index++) {
        copy_inputs(snapshot(index) + 4 * inputs_start, control.snapshot_after[index] + 1 - conv_history, conv_history);
    }
}
