"""A llama-server that loads nothing. The words in $FAKE_DIR/faults say how it misbehaves."""

import json
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECTORY = Path(os.environ["FAKE_DIR"])
FLAGS = """-m,--model -a,--alias --host --port --api-key --api-key-file -np,--parallel -c,--ctx-size --batch-size
--ubatch-size -ngl,--n-gpu-layers -fa,--flash-attn --cache-type-k --cache-type-v --ctx-checkpoints --cache-ram
--ctx-checkpoints-device --weight-prefetch --spec-draft-vocab --spec-draft-window --spec-draft-type-k
--spec-draft-type-v --prefix-cache-dir --prefix-cache-keep --prefix-cache-mib --mmproj-offload,--no-mmproj-offload
--spec-type -md,--spec-draft-model --spec-draft-n-max --spec-draft-n-min --spec-draft-p-min
--mmproj --lora --lora-scaled --reasoning --reasoning-budget --n-predict --temp --presence-penalty --verbosity --metrics
--jinja,--no-jinja --cache-prompt --context-shift,--no-context-shift --no-cache-idle-slots --fit --device
-t,--threads --api-prefix -otd,--spec-draft-override-tensor -nkvo,--no-kv-offload --repack,-nr,--no-repack
--tensor-split --split-mode --kv-unified --top-p --top-k --min-p --embeddings --pooling --chat-template-kwargs
-hf,--hf-repo -hft,--hf-token --models-preset --spec-draft-sampling --spec-draft-copy --spec-draft-costs"""


def faults() -> list[str]:
    return (DIRECTORY / "faults").read_text().split()


def argument(flag: str) -> str:
    return sys.argv[sys.argv.index(flag) + 1]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/ambient":
            report = DIRECTORY / "report"
            return self.answer(200, json.loads(report.read_text())) if report.exists() else self.answer(404, {})
        if self.path != "/slots":
            return self.answer(200, {"status": "ok"})
        while "slots-hang" in faults():
            time.sleep(0.1)
        decoded = 7 if "frozen" in faults() else time.monotonic_ns()
        self.answer(200, [{"is_processing": True, "id_task": 1, "next_token": [{"n_decoded": decoded}]}])

    def do_POST(self) -> None:
        (DIRECTORY / "request").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        if "out-of-memory" in faults():
            return self.answer(500, {"error": {"message": "failed to allocate"}})
        drafted = 0 if "no-drafts" in faults() else 90
        timings = {"draft_n": drafted, "draft_n_accepted": 1 if "rejects" in faults() else drafted // 2}
        self.answer(200, {"model": argument("--alias"), "usage": {"completion_tokens": 32}, "timings": timings})

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    if sys.argv[1] == "--help":
        lines = [flag.replace(",", ", ") for flag in FLAGS.split() if f"lacks{flag}" not in faults()]
        print("\n".join(f"{line}  help that mentions --other-flags" for line in lines))
    elif sys.argv[1] == "--list-devices":
        working = "  CUDA0: Fake RTX (24576 MiB, 24576 MiB free)"
        print("ggml_cuda_init: failed to initialize CUDA: unknown error" if "no-cuda" in faults() else working)
    else:
        with (DIRECTORY / "starts").open("a") as starts:
            print(json.dumps({"pid": os.getpid(), "arguments": sys.argv[1:], "env": dict(os.environ)}), file=starts)
        if "chatters" in faults():
            print("more than a pipe holds\n" * 10_000, file=sys.stderr, flush=True)
        if "exits" in faults():
            sys.exit(3)
        if "ignores-term" in faults():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while "never-binds" in faults():
            time.sleep(0.1)
        ThreadingHTTPServer(("127.0.0.1", int(argument("--port"))), Handler).serve_forever()


main()
