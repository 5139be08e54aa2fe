"""Streams a call, an answer and a format with the ollama library, and prints each message as a line of JSON."""

import asyncio
import json

import ollama

TURN_ON = {"name": "turn_on", "parameters": {"type": "object", "properties": {"area": {"type": "string"}}}}
FORMAT = {"type": "object", "properties": {"lit": {"type": "boolean"}}, "required": ["lit"]}


async def main():
    client = ollama.AsyncClient()
    [model] = [entry["model"] for entry in (await client.list())["models"]]
    messages = [ollama.Message(role="system", content="You look after a house.")]

    async def converse(message, **fields):
        messages.append(message)
        fields |= {"tools": [{"type": "function", "function": TURN_ON}], "options": {"num_ctx": 8192}}
        chunks = [chunk async for chunk in await client.chat(model, messages, stream=True, keep_alive="-1s", **fields)]
        whole = {key: "".join(chunk.message.get(key) or "" for chunk in chunks) for key in ("content", "thinking")}
        calls = [call for chunk in chunks for call in chunk.message.tool_calls or []]
        messages.append(ollama.Message(role="assistant", tool_calls=calls or None, **whole))
        named = [[call.function.name, call.function.arguments] for call in calls]
        print(json.dumps(whole | {"calls": named, "ends": [chunk.done_reason for chunk in chunks if chunk.done]}))

    await converse(ollama.Message(role="user", content="Light the hall."), think=True)
    # Home Assistant names neither the tool nor the call in a result.
    await converse(ollama.Message(role="tool", content='{"done": ["hall lamp"]}'), think=False)
    await converse(ollama.Message(role="user", content="Is the hall lit?"), format=FORMAT)


asyncio.run(main())
