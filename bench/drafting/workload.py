"""Prompts and the replies that a model would give, written out as Qwen's chat template writes them."""

import difflib
import json
import subprocess
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# The agent makes the commits up to this one again. Every second commit belongs to the part that is kept aside.
LAST_COMMIT, COMMITS = "5d0f9c1", 60
FILES_OF_COMMIT, EDITS_OF_FILE, LONGEST_FILE_LINES, LONGEST_EDIT_LINES, CONTEXT_LINES = 2, 3, 350, 40, 2
SOURCES = (".rs", ".py", ".h", ".cpp", ".cuh", ".md")
NO_THOUGHT, THOUGHT = "<think>\n\n</think>\n\n", "<think>\n"


class Span(NamedTuple):
    text: str
    is_free: bool = False  # Otherwise it is a skeleton or a restatement, which a drafter gets right more often.


@dataclass
class Turn:
    instructions: str
    earlier_messages: str
    last_message: str
    reply: list[Span]


def message(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def asking(text: str, thought: str = NO_THOUGHT) -> str:
    return message("user", text) + "<|im_start|>assistant\n" + thought


def call(name: str, parameters: dict[str, list[Span]]) -> list[Span]:
    spans = [Span(f"<tool_call>\n<function={name}>\n")]
    for key, value in parameters.items():
        spans += [Span(f"<parameter={key}>\n"), *value, Span("\n</parameter>\n")]
    return [*spans, Span("</function>\n</tool_call>")]


def text_of(spans: list[Span]) -> str:
    return "".join(span.text for span in spans)


def result_of(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"


def decision(turn: dict[str, Any]) -> list[Span]:
    chosen = {key: [Span(turn[key], True)] for key in ("action", "text", "why", "say", "reply_kind") if key in turn}
    return call("decision", {"rows": [Span(json.dumps(turn["rows"], ensure_ascii=False))]} | chosen)


def room(path: Path, thinks: bool) -> Iterator[Turn]:
    day = tomllib.loads(path.read_text())
    instructions = message("system", (ROOT / "src/prove/workload/instructions.txt").read_text())
    example = decision({"rows": [{"text": "我回来了", "speaker": "V1"}], "action": "none"})
    start = message("user", "[CURRENT INPUT]\nV1: 我我回来了") + message("assistant", text_of(example))
    start += message("user", result_of("ok")) + message("user", f"[NOTES]\n{day['notes']}")
    history: list[str] = []
    for number, turn in enumerate(day["turns"]):
        time = f"[{7 + number // 2:02}:{number * 23 % 60:02}:{number * 37 % 60:02}]"
        earlier = message("user", "\n".join(["[HISTORY]", *history, "[/HISTORY]"])) if history else ""
        heard = "\n".join(["[CURRENT INPUT]", *(f"{time} {line}" for line in turn["heard"])])
        thought = [Span(turn["thought"].strip(), True), Span("\n</think>\n\n")] if thinks else []
        yield Turn(
            instructions, start + earlier, asking(heard, THOUGHT if thinks else NO_THOUGHT), thought + decision(turn)
        )
        history += [f"{time} {row['speaker']}: {row['text']}" for row in turn["rows"]]


def prose(path: Path) -> Iterator[Turn]:
    for entry in tomllib.loads(path.read_text())["answers"]:
        yield Turn("", "", asking(entry["question"]), [Span(entry["answer"].strip(), True)])


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True)


def edits_between(before: list[str], after: list[str]) -> Iterator[tuple[list[Span], list[Span]]]:
    """The old and the new text of each change. Only a line's changed middle is free text."""
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(CONTEXT_LINES):
        old = "".join(before[group[0][1] : group[-1][2]]).removesuffix("\n")
        new = "".join(after[group[0][3] : group[-1][4]]).removesuffix("\n")
        if max(old.count("\n"), new.count("\n")) < LONGEST_EDIT_LINES:
            changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
            yield [Span(old)], [Span(new[a:b], kind != "equal" or b - a < 16) for kind, _, _, a, b in changes]


def quoted(spans: list[Span]) -> list[Span]:
    return [Span(json.dumps(span.text, ensure_ascii=False)[1:-1], span.is_free) for span in spans]


def edit_call(style: str, path: str, old: list[Span], new: list[Span]) -> list[Span]:
    if style != "escaped":
        return call("edit", {"path": [Span(path)], "old_string": old, "new_string": new})
    edits = [Span('[{"old_text": "'), *quoted(old), Span('", "new_text": "'), *quoted(new), Span('"}]')]
    return call("edit", {"path": [Span(path)], "edits": edits})


def session(commit: str, style: str) -> Iterator[Turn]:
    """An agent reads each file and edits it. Its tools show a file `numbered`, or take edits `escaped`, or neither."""
    instructions = message("system", f"You are a coding agent. Read a file before you edit it. Your tools are {style}.")
    earlier = message("user", git("log", "-1", "--format=%B", commit).strip())
    changed = git("diff", "--name-only", "--diff-filter=M", f"{commit}^", commit).split()
    versions = {
        path: [git("show", f"{version}:{path}").splitlines(True) for version in (f"{commit}^", commit)]
        for path in [path for path in changed if path.endswith(SOURCES)][:FILES_OF_COMMIT]
    }
    for path, (before, after) in versions.items():
        if len(before) > LONGEST_FILE_LINES:
            continue
        earlier += message("assistant", NO_THOUGHT + text_of(call("read", {"path": [Span(path)]})))
        shown = [f"{number:6}\t{line}" for number, line in enumerate(before, 1)] if style == "numbered" else before
        result = result_of("".join(shown))
        for old, new in list(edits_between(before, after))[:EDITS_OF_FILE]:
            reply = edit_call(style, path, old, new)
            yield Turn(instructions, earlier, asking(result), reply)
            earlier += message("user", result) + message("assistant", NO_THOUGHT + text_of(reply))
            result = result_of(f"The file {path} has been edited.")
        earlier += message("user", result)


def days(part: str) -> Iterator[tuple[str, list[Turn]]]:
    """The kind of each day's work, and its turns. Every day has a server that has just started."""
    texts = HERE / "texts" / part
    for thinks in (False, True):
        for language in ("zh", "en"):
            yield (
                "decisions after a thought" if thinks else "decisions",
                list(room(texts / f"room-{language}.toml", thinks)),
            )
    yield "prose", list(prose(texts / "prose.toml"))
    commits = git("rev-list", "--no-merges", f"--max-count={COMMITS}", LAST_COMMIT).split()[part == "aside" :: 2]
    styles = ("numbered", "plain", "escaped")
    for style in styles:
        own = [commit for commit, its_style in zip(commits, cycle(styles)) if its_style == style]
        yield f"edits, {style}", [turn for commit in reversed(own) for turn in session(commit, style)]
