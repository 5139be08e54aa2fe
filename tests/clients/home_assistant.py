"""Starts Home Assistant, fills in the forms of its Ollama integration, and talks to the agent that it makes.

It prints each answer, with the lamp's state after it.
"""

import asyncio
import os

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components.conversation import async_converse
from homeassistant.components.homeassistant.exposed_entities import async_expose_entity
from homeassistant.setup import async_setup_component

LAMP = "input_boolean.lamp"
# A device of each of these kinds brings its own tools.
KINDS = ["calendar", "climate", "fan", "light", "media_player", "todo", "vacuum"]
BY_USER = {"source": "user"}


async def start():
    hass = core.HomeAssistant(os.getcwd())
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    for domain in ["homeassistant", "conversation", "input_boolean", *KINDS]:
        assert await async_setup_component(hass, domain, {"input_boolean": {"lamp": {"name": "Hall lamp"}}}), domain
    await hass.async_start()
    async_expose_entity(hass, "conversation", LAMP, True)
    for kind in KINDS:
        hass.states.async_set(f"{kind}.hall", "off")
        async_expose_entity(hass, "conversation", f"{kind}.hall", True)
    return hass


async def add_agent(hass):
    flows, agents = hass.config_entries.flow, hass.config_entries.subentries
    form = await flows.async_init("ollama", context=BY_USER)
    server = {"url": os.environ["OLLAMA_HOST"], "api_key": os.environ["OLLAMA_API_KEY"]}
    entry = (await flows.async_configure(form["flow_id"], server))["result"]
    await hass.async_block_till_done()
    form = await agents.async_init((entry.entry_id, "conversation"), context=BY_USER)
    choices = form["data_schema"].schema["model"].config["options"]
    [model] = [choice["value"] for choice in choices if "downloaded" in choice["label"]]
    agent = {"name": "Bonsai", "model": model, "llm_hass_api": ["assist"], "num_ctx": 8192, "think": True}
    await agents.async_configure(form["flow_id"], agent)
    await hass.async_block_till_done()


async def main():
    hass = await start()
    await add_agent(hass)
    conversation = None
    for text in ("It is dark in here.", "Thank you."):
        result = await async_converse(hass, text, conversation, core.Context(), agent_id="conversation.bonsai")
        conversation = result.conversation_id
        print(result.response.speech["plain"]["speech"], hass.states.get(LAMP).state)
    await hass.async_stop()


asyncio.run(main())
