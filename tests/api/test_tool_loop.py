"""An agent's loop of calls and results, with Qwen's real template."""

from itertools import pairwise

from apis import TEXT, fields

STEPS = 30
# A step may go back to the checkpoint four tokens before the end of the last prompt.
MOST_REREAD = 4


def test_a_tool_loop_reads_only_its_new_tokens(api):
    history = [{"role": "user", "content": f"Read every file for {type(api).__name__}."}]
    replies = []
    for step in range(STEPS):
        reply = api.ask(history, tools={"read": fields(path=TEXT)}, call="required", stream=step % 2 == 1)
        [call] = reply.calls
        history += [*reply.turn, api.result(call, f"file {step} is empty")]
        replies.append(reply)
    steps = list(pairwise(replies))
    assert all(after.prompt_tokens > before.prompt_tokens + 40 for before, after in steps)
    assert max(before.prompt_tokens - after.cached_tokens for before, after in steps) <= MOST_REREAD
