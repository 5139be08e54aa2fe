"""Responses are remembered in memory, for a later request to refer to."""

import openai
import pytest
from apis import HELLO, TEXT, Responses, fields
from dictation import call_text
from wire import RESPONSES, dictated, request_for, said, tool_for

from support.raw_http import send

TOOLS = [tool_for(RESPONSES, "look", fields(path=TEXT))]
LATER = [said("user", "and then")]


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def test_a_chain_of_responses_is_the_same_prompt_as_its_items(watched):
    history, previous = [], None
    for turn, stream in enumerate([False, True, False]):
        question, client = [said("user", f"question {turn}")], Responses(watched.server.url).client
        more = {"instructions": f"rule {turn}", "reasoning": {"effort": "low"}}
        request = request_for(RESPONSES, question, 12, previous_response_id=previous, stream=stream, **more)
        reply = client.responses.create(**request)
        reply = list(reply)[-1].response if stream else reply
        chained = watched.last_prompt
        assert chained == watched.prompt(RESPONSES, history + question, **more) and chained.count("rule") == 1
        assert reply.previous_response_id == previous and len(reply.output) == 2
        history, previous = history + question + [it.to_dict() for it in reply.output], reply.id


def test_a_reference_is_the_same_prompt_as_its_item(watched):
    spoken = "Well. " + call_text("look", {"path": "a"})
    items = watched.server.post(RESPONSES, dictated(watched.server, RESPONSES, HELLO, spoken, tools=TOOLS))["output"]
    whole = watched.prompt(RESPONSES, HELLO + items + LATER)
    assert "Well." in whole and "<function=look>" in whole
    assert watched.prompt(RESPONSES, [*HELLO, reference(items[0]), {"id": items[1]["id"]}, *LATER]) == whole


def assert_gone(watched, reply):
    client = Responses(watched.server.url).client
    with pytest.raises(openai.BadRequestError, match="forgets the responses") as refusal:
        client.responses.create(model="demo", input="more", previous_response_id=reply["id"])
    assert (refusal.value.code, refusal.value.param) == ("previous_response_not_found", "previous_response_id")
    with pytest.raises(openai.BadRequestError, match=f"{reply['output'][0]['id']}.* is not found"):
        client.responses.create(model="demo", input=[reference(reply["output"][0])])
    with pytest.raises(openai.NotFoundError, match="no stored response"):
        client.responses.retrieve(reply["id"])


def test_a_response_is_not_kept_if_it_says_so_or_is_deleted(watched):
    assert_gone(watched, watched.ask(RESPONSES, HELLO, limit=3, store=False).json)
    reply, client = watched.ask(RESPONSES, HELLO, limit=3).json, Responses(watched.server.url).client
    assert client.responses.retrieve(reply["id"]).output_text == reply["output"][0]["content"][0]["text"]
    client.responses.delete(reply["id"])
    assert_gone(watched, reply)


def unseen_file(mebibytes):
    return [said("user", [{"type": "input_file", "file_data": "A" * (mebibytes << 20)}])]


def test_the_store_forgets_what_was_used_longest_ago(watched):
    idle, busy = (watched.ask(RESPONSES, HELLO, limit=3).json for _ in range(2))
    for _ in range(7):
        assert watched.ask(RESPONSES, [*unseen_file(10), reference(busy["output"][0]), *LATER]).status == 200
    assert_gone(watched, idle)


def test_what_is_recalled_counts_against_the_limits(watched):
    first = watched.ask(RESPONSES, unseen_file(17)).json
    second = watched.ask(RESPONSES, unseen_file(17), previous_response_id=first["id"]).json
    assert "32 MiB" in watched.ask(RESPONSES, LATER, previous_response_id=second["id"]).message


def test_no_route_gives_a_stored_id_to_another_client(watched):
    reply = watched.ask(RESPONSES, HELLO, limit=3).json
    secrets = [it["id"].partition("_")[2] for it in (reply, *reply["output"])]
    shown = "".join(send(watched.server, path).body.decode() for path in ("/slots", "/ambient", "/ambient/requests"))
    assert [it for it in secrets if len(it) != 32 or it in shown + watched.server.log] == []
