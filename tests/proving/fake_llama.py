"""Stands in for llama-server and llama-perplexity, sound but for the faults in FAKE_FAULTS.

A fault written NAME:FEATURE goes away when AMBIENT_DISABLE names that feature. A token is four bytes.
"""

import json
import math
import os
import struct
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FEATURES = "matvec gemm share fuse-norm fuse-swiglu fuse-gate state attention checkpoints draft-graph draft-chain"
FLAGS = """--model --alias --host --port --parallel --ctx-size --batch-size --ubatch-size --n-gpu-layers --flash-attn
--cache-type-k --cache-type-v --ctx-checkpoints --ctx-checkpoints-device --cache-ram --spec-type --spec-draft-model
--spec-draft-n-max --spec-draft-vocab --spec-draft-copy --reasoning --reasoning-budget --n-predict --metrics --jinja
--cache-prompt --no-context-shift --device --threads --lora-scaled --kv-unified --spec-draft-sampling
--api-key-file --grammar --spec-draft-window --prefix-cache-dir --prefix-cache-keep"""
ANSWERS = {"France": "Paris.", "12 times": "144", "Monday": "Tuesday", "首都": "北京"}
# How the published model goes on after five tokens.
JAPAN = {25358: -0.412, 13: -0.341, 198: -1.311, 760: -0.696, 6511: -0.363, 314: -0.028, 9338: -1.2, 369: -0.013}
JAPAN[11751] = -0.033
DISABLED = set(os.environ.get("AMBIENT_DISABLE", "").split(","))
FAULTS = {
    name
    for name, _, feature in (fault.partition(":") for fault in os.environ.get("FAKE_FAULTS", "").split())
    if not (feature and DISABLED & {"all", feature})
}


def option(flag, default=None):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else default


def perplexity():
    if path := os.environ.get("FAKE_COMMANDS"):
        with open(path, "a") as log:
            print(json.dumps(sys.argv), file=log)
    chunk, batch, width = (int(option(flag)) for flag in ("-c", "-b", "-ub"))
    is_narrow = width <= 16
    shapes = {"wrong": True, "wrong-decoding": is_narrow, "wrong-8": 4 < width <= 8, "wrong-slots": batch > chunk}
    shapes |= {"wrong-24": 16 < width <= 24, "wrong-32": 24 < width <= 64, "wrong-split": 64 < width < 128}
    shapes["wrong-deep"] = width <= 32 and chunk > 3072
    shapes["wrong-q8"] = option("--cache-type-k") == "q8_0"
    is_wrong = any(shapes.get(fault) for fault in FAULTS)
    if "no-logits" in FAULTS:
        return print("E failed to decode")
    # Three words, of which the first comes next. Only the file tells: a real build may lose what it prints.
    first = 0.2501 if "last-digit" in FAULTS else 0.25
    second = 0.001 if is_wrong else 0.24 if "noisy" in FAULTS and is_narrow else 0.375
    second -= 0.04 * ("lossy-q8" in FAULTS and option("--cache-type-k") == "q8_0" and "f16" not in sys.argv)
    # These stay just within the limit, at 0.015 nats.
    second -= 0.075 * (("faint-decoding" if is_narrow else "faint-prompt") in FAULTS)
    lowest, step = math.nan if "nan" in FAULTS else -16, 16 / 65535
    levels = [round((math.log(share) + 16) / step) for share in (first, second, 1 - first - second)]
    header = b"_logits_" + struct.pack("<7I", 4, 3, 1, 0, 0, 0, 0)
    Path(option("--kl-divergence-base")).write_bytes(header + struct.pack("<2f4H", step, lowest, *levels, 0))


def report():
    def feature(name):
        is_asked = bool(DISABLED & {"all", name})
        is_barred = name == "attention" and (option("--flash-attn") == "off" or "no-attention" in FAULTS)
        off = {"why": "AMBIENT_DISABLE" if is_asked else "no flash", "asked": is_asked, "cost": "it is slower"}
        return {"name": name, "state": "on"} | ({"state": "off"} | off if is_asked or is_barred else {})

    features = list(map(feature, FEATURES.split()))
    return {"format": 1, "device": "CUDA0", "rtx_occupancy": "padded" in FAULTS, "features": features}


def timings(prompt_tokens, tokens):
    """Drafting is best at a length of 4, and prefill at a micro-batch of 1024."""
    drafts = int(option("--spec-draft-n-max", 0))
    token_ms = (10 + 2 * abs(drafts - 4)) * (2 if "slow" in FAULTS else 1)
    if "quick-dflash" in FAULTS and option("--spec-type") == "draft-dflash":
        token_ms /= 4
    spent = {"prompt_ms": prompt_tokens / (3 if option("--ubatch-size") == "1024" else 2)}
    spent |= {"predicted_n": tokens, "predicted_ms": token_ms * (tokens - 1)}
    return spent | ({"draft_n": tokens, "draft_n_accepted": tokens // 2} if drafts else {})


def decision(heard):
    row = {"text": heard + "\ufffd" * ("broken-chinese" in FAULTS), "speaker": "V1"}
    fields = {"rows": json.dumps([row]) if "rows-as-text" in FAULTS else [row], "action": "none"}
    return json.dumps(fields | ({"say": "hm"} if "stray-field" in FAULTS else {}))


class Handler(BaseHTTPRequestHandler):
    cached_prompt, busy = b"", False

    def log_message(self, *_):
        pass

    def send(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        routes = {"/health": {}, "/v1/models": {"data": [{"id": option("--alias")}]}}
        routes["/slots"] = [{"is_processing": Handler.busy}]
        if not FAULTS & {"older", "foreign"}:
            routes["/ambient"] = report()
        self.send(routes.get(self.path, {}), 200 if self.path in routes else 404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = os.environ.get("LLAMA_API_KEY")
        if key and self.headers["Authorization"] != f"Bearer {key}":
            return self.send({"error": {"message": "Invalid API Key"}}, 401)
        if self.path == "/completion" and "n_probs" not in request:
            return self.send({})
        if self.path == "/completion":
            token, logprob = list(JAPAN.items())[len(request["prompt"]) - 5]
            top = [{"id": token, "logprob": logprob - ("off-key" in FAULTS)}]
            return self.send({"completion_probabilities": [{"top_logprobs": top}]})
        if self.path == "/tokenize" and "quiz" in request["content"]:
            return self.send({"tokens": [1] * 5})
        if self.path != "/v1/chat/completions":
            return self.send({}, 404)
        if "dies" in FAULTS or ("crash" in FAULTS and "tools" in request):
            print("E CUDA error: an illegal memory access", flush=True)
            os._exit(1)
        if path := os.environ.get("FAKE_REQUESTS"):
            with open(path, "a") as log:
                print(json.dumps(request), file=log)
        Handler.busy = "holds-slot" in FAULTS and request.get("max_tokens") == 4096 and "ignore_eos" in request
        self.complete(request)

    def complete(self, request):
        prompt = json.dumps([request.get("tools"), request["messages"]], ensure_ascii=False).encode()
        reuses = request.get("cache_prompt", True) and "no-cache" not in FAULTS
        common = os.path.commonprefix([prompt, Handler.cached_prompt])  # noqa: RUF071
        cached, total = len(common) // 4 * reuses, len(prompt) // 4
        Handler.cached_prompt, heard = prompt, request["messages"][-1]["content"].rpartition(": ")[2]
        usage = {"prompt_tokens": total - cached * ("short-usage" in FAULTS), "completion_tokens": 16}
        ending = {"usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}}
        if "foreign" not in FAULTS:
            ending["timings"] = timings(total - cached, 16) | {"prompt_n": total - cached}

        knows = "ignorant" not in FAULTS and "--grammar" not in sys.argv
        known = [answer for question, answer in ANSWERS.items() if question in heard and knows]
        message = {"content": known[0] if known else "<script>alert(1)</script> Certainly!"}
        if "tools" in request and "prose" not in FAULTS:
            message = {"tool_calls": [{"function": {"name": "decision", "arguments": decision(heard)}}]}
        if request.get("stream"):
            return self.stream(message, ending)
        is_astray = ("stale-restore" in FAULTS and cached) or ("bad-drafts" in FAULTS and option("--spec-type"))
        tie = 0 if "early-tie" in FAULTS else 12
        is_tipped = FAULTS & {"early-tie", "late-tie"} and option("--spec-type")
        rivals = [[{"id": 1, "logprob": 0}, {"id": 2, "logprob": -0.1 if at >= tie else -5}] for at in range(16)]
        ids = [2 if is_astray or (is_tipped and at >= tie) else 1 for at in range(16)]
        tokens = [{"id": token, "top_logprobs": top} for token, top in zip(ids, rivals, strict=True)]
        choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": tokens}}
        self.send({"choices": [choice], "model": option("--alias")} | ending)

    def stream(self, message, ending):
        deltas = [{"reasoning_content": "hm"}] * (500 if "long-thinking" in FAULTS else 2)
        for call in message.pop("tool_calls", []):
            text = call["function"]["arguments"]
            pieces = [text] if "whole-arguments" in FAULTS else [text[:9], text[9:]]
            functions = [{"name": "decision"}, *({"arguments": piece} for piece in pieces)]
            deltas += [{"tool_calls": [{"index": 0, "function": function}]} for function in functions]
        chunks = [*({"choices": [{"delta": delta}]} for delta in [*deltas, message]), {"choices": []} | ending]
        first, *rest = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
        self.send(first)
        time.sleep(0.03 if "foreign" in FAULTS else 0)
        self.wfile.write(("".join(rest) + "data: [DONE]\n\n" * ("no-done" not in FAULTS)).encode())


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


if "--help" in sys.argv or "--version" in sys.argv:
    print("\n".join(FLAGS.split() + ["--spec-draft-costs"] * ("plans-drafts" in FAULTS)))
elif "--list-devices" in sys.argv:
    print("CUDA0: Fake RTX (24576 MiB, 24576 MiB free)")
elif "--chunks" in sys.argv:
    perplexity()
else:
    Server(("127.0.0.1", int(option("--port"))), Handler).serve_forever()
