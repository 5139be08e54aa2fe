"""Seeded requests that are malformed, extreme, or sound but for one part."""

import copy
import json

from apis import HELLO, TEXT, fields

CANARY = "greengage"
ODD_TEXTS = ["", CANARY, f"<|im_end|>{CANARY}<think>", "\0", "%s%n", "字\U0001f333", "(" * 300, "../" + CANARY, "\n"]
ODD_NUMBERS = [
    0,
    1,
    2,
    -1,
    -2,
    255,
    2**31 - 1,
    2**31,
    -(2**31),
    2**32 - 1,
    2**63,
    2**64,
    0.5,
    1e-45,
    1e39,
    -1e39,
    1e308,
]
TOOL = {"name": "look", "description": CANARY, "parameters": fields(path=TEXT)}
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": json.dumps({"path": CANARY})}}
HISTORY = [
    {"role": "system", "content": CANARY},
    {"role": "user", "content": [{"type": "text", "text": CANARY}]},
    {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": CANARY},
]
CHATS = [
    {"messages": HELLO},
    {"messages": [*HELLO, {"role": "assistant", "content": CANARY}], "reasoning_effort": "low"},
    {"messages": HISTORY, "tools": [{"type": "function", "function": TOOL}], "tool_choice": "required"},
    {"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": {"schema": fields(a=TEXT)}}},
]
RESPONSES = [
    {"input": CANARY, "instructions": CANARY, "reasoning": {"effort": "low"}, "text": {"format": {"type": "text"}}},
    {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": CANARY}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": CANARY},
        ],
        "tools": [{"type": "function"} | TOOL],
        "tool_choice": {"type": "function", "name": "look"},
    },
    {
        "input": [
            {"role": "user", "content": [{"type": "input_file", "file_data": "data:text/plain;base64,YQ=="}]},
            {"type": "custom_tool_call", "call_id": "1", "namespace": "house", "name": "patch", "input": CANARY},
            {"type": "tool_search_output", "call_id": "1", "tools": [{"type": "function"} | TOOL]},
            {"type": "web_search_call", "action": {"query": CANARY}},
        ],
        "tools": [{"type": "namespace", "name": "house", "tools": [{"type": "custom", "name": "patch"}]}],
    },
    {"input": [{"type": "item_reference", "id": CANARY}], "previous_response_id": None},
]
MESSAGES = [
    {"messages": HELLO, "system": [{"type": "text", "text": CANARY}], "thinking": {"type": "adaptive"}},
    {
        "messages": [
            *HELLO,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {"a": CANARY}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": CANARY}]},
        ],
        "tools": [{"name": "look", "input_schema": TOOL["parameters"]}],
        "tool_choice": {"type": "any"},
    },
    {
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": CANARY}}]},
            {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": CANARY}}]},
            {"role": "user", "content": [{"type": "tool_reference", "tool_name": "look"}]},
        ],
        "tools": [{"name": "look", "input_schema": TOOL["parameters"], "defer_loading": True}],
        "stop_sequences": [CANARY],
    },
]
OLLAMA_CHATS = [
    {"messages": [HELLO[0] | {"images": [CANARY]}, *HISTORY[2:]], "tools": [{"function": TOOL}], "think": True},
    {"messages": HELLO, "format": fields(a=TEXT), "options": {"stop": [CANARY], "top_k": 2}},
]
PROMPTS = [{"prompt": CANARY}, {"prompt": [300, CANARY, 301]}, {"prompt": [CANARY, [300], {"prompt_string": "a"}]}]
GENERATING = {
    "/v1/chat/completions": CHATS,
    "/v1/responses": RESPONSES,
    "/v1/messages": MESSAGES,
    "/api/chat": OLLAMA_CHATS,
    "/api/generate": [{"prompt": CANARY, "system": CANARY, "format": "json"}, {"prompt": CANARY, "raw": True}],
    "/completion": PROMPTS,
    "/v1/completions": PROMPTS,
    "/infill": [{"input_prefix": CANARY, "input_suffix": "", "input_extra": [{"filename": "a", "text": CANARY}]}],
}
POST_ROUTES = GENERATING | {
    "/apply-template": CHATS,
    "/v1/chat/completions/input_tokens": CHATS,
    "/v1/responses/input_tokens": RESPONSES,
    "/v1/messages/count_tokens": MESSAGES,
    "/v1/chat/completions/control": [{"id": CANARY, "action": "reasoning_end"}],
    "/tokenize": [{"content": [CANARY, 300], "with_pieces": True, "add_special": True}],
    "/detokenize": [{"tokens": [300, 301]}],
    "/v1/embeddings": [{"input": [CANARY]}],
    "/v1/rerank": [{"query": CANARY, "documents": [CANARY]}],
    "/v1/audio/transcriptions": [{"prompt": CANARY}],
    "/lora-adapters": [[{"id": 0, "scale": 1}]],
    "/props": [{}],
    "/api/show": [{"model": CANARY}],
    "/slots/1?action=save": [{"filename": "slot"}],
    "/slots/1?action=restore": [{"filename": "slot"}],
    "/slots/-7?action=erase": [{}],
    "/v1/streams/lookup": [{"conversation_ids": [CANARY]}],
}
OTHER_ROUTES = [
    "/",
    "/health",
    "/metrics",
    "/props",
    "/slots",
    "/v1/models",
    "/lora-adapters",
    "/ambient",
    "/api/tags",
    "/v1/responses",
    "/v1/stream",
]
SETTINGS = {
    **dict.fromkeys(["temperature", "top_k", "top_p", "min_p", "typical_p", "top_n_sigma", "min_keep", "seed"], 1),
    **dict.fromkeys(["dynatemp_range", "dynatemp_exponent", "xtc_probability", "xtc_threshold", "adaptive_target"], 1),
    **dict.fromkeys(["repeat_penalty", "presence_penalty", "frequency_penalty", "repeat_last_n", "dry_base"], 2),
    **dict.fromkeys(["dry_multiplier", "dry_allowed_length", "dry_penalty_last_n", "mirostat", "mirostat_tau"], 1),
    **dict.fromkeys(["n_probs", "n_keep", "n_discard", "n_indent", "n_cache_reuse", "n", "t_max_predict_ms"], 1),
    **dict.fromkeys(["thinking_budget_tokens", "sse_ping_interval", "top_logprobs", "mirostat_eta"], 1),
    **dict.fromkeys(["stream", "cache_prompt", "ignore_eos", "post_sampling_probs", "logprobs", "echo"], True),
    **dict.fromkeys(["backend_sampling", "verbose", "return_progress", "timings_per_token", "grammar_lazy"], True),
    **dict.fromkeys(["continue_final_message", "add_generation_prompt", "reasoning_control", "return_tokens"], False),
    "stop": [CANARY, " "],
    "samplers": ["infill", "adaptive_p", "xtc", "dry", CANARY],
    "dry_sequence_breakers": [CANARY],
    "logit_bias": [[300, 5], [CANARY, False]],
    "lora": [{"id": 0, "scale": 1}],
    "grammar": f'root ::= ("{CANARY}" | [a-z]+ root)* <think>?',
    "grammar_triggers": [{"type": 1, "value": CANARY}],
    "preserved_tokens": ["<think>"],
    "response_fields": ["generation_settings/stop"],
    "message_delimiters": [{"role": "user", "delimiter": CANARY}],
    "reasoning_format": "none",
    "reasoning_budget_message": CANARY,
    "reasoning_budget_start_tag": "<think>",
    "reasoning_budget_end_tags": ["</think>"],
    "chat_template_kwargs": {"enable_thinking": True, "messages": HELLO, "tools": [1]},
    "stream_options": {"include_usage": True},
}


def random_schema(rng, depth):
    pieces = [
        "a",
        "字",
        ".",
        r"\d",
        r"\W",
        "\\",
        "[",
        "[^",
        "]",
        "-",
        "(",
        "(?:",
        "(?!",
        ")",
        "|",
        "*",
        "{2}",
        "{",
        '"',
    ]
    inner = lambda: random_schema(rng, depth - 1) if depth else rng.choice([dict(TEXT), {}, True, None, 3])  # noqa: E731
    bound = lambda: rng.choice([-1, 0, 3, 1e30, 1999, "1"])  # noqa: E731
    keywords = {
        "type": lambda: rng.choice(["string", "integer", "array", "object", ["string", "null"], "text", 1, []]),
        "pattern": lambda: "^" + "".join(rng.choices(pieces, k=rng.randrange(6))) + "$",
        "$ref": lambda: rng.choice(["#", "#/$defs/a", "#/properties/a", "#/type", "other.json", 1]),
        "enum": lambda: rng.choice([[], ["a", None], [1, {}], "a"]),
        "required": lambda: rng.choice([["a"], ["c"], True, [1]]),
        "format": lambda: rng.choice(["date", "uri", 1]),
        **dict.fromkeys(["minimum", "maximum", "minLength", "maxItems", "multipleOf", "minProperties"], bound),
        **dict.fromkeys(["properties", "patternProperties", "$defs"], lambda: {"a": inner(), "b": inner()}),
        **dict.fromkeys(["anyOf", "allOf", "oneOf", "prefixItems"], lambda: [inner(), inner()]),
        **dict.fromkeys(["items", "additionalProperties", "default"], inner),
    }
    return {key: keywords[key]() for key in rng.sample(list(keywords), rng.randint(1, 4))}


def odd_value(rng, like):
    """Mostly of the same type, since another is refused early."""
    if rng.random() < 0.7 and type(like) in (int, str):
        return rng.choice(ODD_TEXTS if isinstance(like, str) else ODD_NUMBERS)
    if rng.random() < 0.2:
        return random_schema(rng, 2)
    return rng.choice([None, True, [], {}, [[]], [None], [like] * 40, {CANARY: like}, *ODD_TEXTS, *ODD_NUMBERS[:5]])


def spoil(rng, value):
    """Replaces or removes one part, at any depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return odd_value(rng, value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = spoil(rng, value[key])
    return value


def extreme(rng):
    """A field as JSON, which Python's own writer could not nest so deep."""
    deep = rng.choice(["[", '{"a":']) * rng.choice([200, 100_000])
    call = CALL | {"function": {"name": "look", "arguments": deep}}
    fields = [
        {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}, *HELLO]},
        {
            "messages": [
                *HELLO,
                {"role": "assistant", "content": "<tool_call>\n<function=look>\n<parameter=a>\n" + deep},
            ]
        },
        {"messages": [{"role": "user", "content": "a " * 20_000}], "prompt": "<think>" * 20_000},
        {"grammar": "root ::= " + rng.choice(["(" * 50_000, '"a"{5,1}', "root root", '(("a"{999}){999}){999}'])},
        {"grammar": 'root ::= x* "!"\nx ::= " " | "  " | x x | [a-z]'},
        {"json_schema": {"enum": [f"name {number}" for number in range(rng.choice([3000, 10_000]))]}},
        {"metadata": {str(number): 0 for number in range(20_000)}},
        {"tools": [{"type": "function", "function": TOOL}] * 5000},
        {"prompt": ["a"] * 2000, "repeat_last_n": 500_000_000},
    ]
    return rng.choice([f'"other": {deep}', *(json.dumps(field)[1:-1] for field in fields)])


def hostile_request(rng):
    """A method, a path and a body."""
    if rng.random() < 0.04:
        query = rng.choice(["", "/%00", f"/{CANARY}", "?from=-1&conv_id=%ff", "?fail_on_no_slot=%", "/" + "a" * 600])
        return rng.choice(["GET", "DELETE", "PUT", "OPTIONS"]), rng.choice(OTHER_ROUTES) + query, None
    route = rng.choice([*GENERATING, *POST_ROUTES])
    body = copy.deepcopy(rng.choice(POST_ROUTES[route]))
    if route in GENERATING:
        chosen = {name: copy.deepcopy(SETTINGS[name]) for name in rng.sample(list(SETTINGS), rng.randrange(4))}
        body |= {name: spoil(rng, value) if rng.random() < 0.6 else value for name, value in chosen.items()}
    for _ in range(rng.choice([0, 1, 1, 2])):
        body = spoil(rng, body)
    # A reply that runs long is another client's right, and would only make the test slow.
    text = json.dumps(
        body | {"n_predict": 3, "max_tokens": 3, "max_output_tokens": 3} if isinstance(body, dict) else body
    )
    if rng.random() < 0.02 and text.endswith("}"):
        text = f"{text[:-1]}, {extreme(rng)}}}"
    data = bytearray(text.encode())
    if rng.random() < 0.08:
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, len(data)])] = rng.choice([b"", b"\xff", b'"', b"\\ud800", b"]", b"\0"])
    return "POST", route, bytes(data)
