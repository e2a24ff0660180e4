"""A guarded agent of each framework, on each provider's real client that the framework has.

async with connect("maf", "anthropic", server.url) as ask:
    text = await ask(bus, "Hi", stream=True)
"""

from contextlib import AsyncExitStack, asynccontextmanager, closing
from importlib import import_module

import pytest

from . import clients

#: Each provider's default model, and its name in genai-prices.
MODELS = {
    "chat": ("gpt-5", "openai"),
    "responses": ("gpt-5", "openai"),
    "azure": ("gpt-4.1", "azure"),
    "anthropic": ("claude-sonnet-4-5", "anthropic"),
    "gemini": ("gemini-2.5-flash", "google"),
    "bedrock": ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
}


@asynccontextmanager
async def connect(framework, provider, url, model=None, *, tools=(), **settings):
    """Gives `ask(bus, text, stream=)`, which runs the agent once and returns its reply.

    `settings`, such as `max_tokens`, go to the framework as its own options for the model.
    """
    async with AsyncExitStack() as stack:
        client = await _client(stack, provider, url)
        model = model or MODELS[provider][0]
        yield FRAMEWORKS[framework](provider, client, url, model, list(tools), settings)


async def _client(stack, provider, url):
    if provider == "bedrock":
        return stack.enter_context(closing(clients.bedrock_client(url)))
    if provider == "gemini":
        client = stack.enter_context(clients.google_client(url))
        await stack.enter_async_context(client.aio)
        return client
    special = {"azure": clients.azure_client, "anthropic": clients.anthropic_client}
    return await stack.enter_async_context(special.get(provider, clients.openai_client)(url))


def _maf(provider, client, url, name, tools, settings):
    from agent_framework import Agent

    from guardbus_maf import middleware

    package, kind, keyword = {
        "responses": ("openai", "OpenAIChatClient", "async_client"),
        "anthropic": ("anthropic", "AnthropicClient", "anthropic_client"),
        "gemini": ("gemini", "GeminiChatClient", "client"),
        "bedrock": ("bedrock", "BedrockChatClient", "client"),
    }.get(provider, ("openai", "OpenAIChatCompletionClient", "async_client"))
    kind = getattr(pytest.importorskip(f"agent_framework_{package}"), kind)
    model = kind(model=name, **{keyword: client})
    options = settings | ({"store": False} if provider == "responses" else {})

    async def ask(bus, text, stream):
        agent = Agent(model, tools=tools, middleware=[middleware(bus)], default_options=options)
        if stream:
            return (await agent.run(text, stream=True).get_final_response()).text
        return (await agent.run(text)).text

    return ask


def langchain_model(provider, client, url, name, **settings):
    if provider == "bedrock":
        from langchain_aws import ChatBedrockConverse

        control = clients.bedrock_client(url, service="bedrock")
        return ChatBedrockConverse(model=name, client=client, bedrock_client=control, **settings)
    settings |= {"model": name, "api_key": "none"}
    if provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(base_url=url, max_retries=0, **settings)
        vars(model)["_async_client"] = client  # Its own would outlive the event loop.
        return model
    if provider == "gemini":
        kind = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
        model = kind(base_url=url, vertexai=False, max_retries=1, **settings)
        model.client = client
        return model
    from langchain_openai import AzureChatOpenAI, ChatOpenAI

    completions = client.chat.completions
    settings |= {"root_async_client": client, "async_client": completions, "client": completions}
    if provider == "azure":
        return AzureChatOpenAI(azure_endpoint=url, api_version="2024-10-21", **settings)
    return ChatOpenAI(base_url=url, use_responses_api=provider == "responses", **settings)


def _langchain(provider, client, url, name, tools, settings):
    from langchain.agents import create_agent

    from guardbus_langchain import middleware

    model = langchain_model(provider, client, url, name, **settings)

    async def ask(bus, text, stream):
        agent = create_agent(model, tools, middleware=[middleware(bus)])
        if not stream:
            return (await agent.ainvoke({"messages": [text]}))["messages"][-1].text
        chunks = agent.astream({"messages": [text]}, stream_mode="messages")
        return "".join([chunk.text async for chunk, _ in chunks if chunk.type != "tool"])

    return ask


def _openai_agents(provider, client, url, name, tools, settings):
    import agents

    from guardbus_openai_agents import GuardedRunner

    if provider in ("chat", "azure"):
        model = agents.OpenAIChatCompletionsModel(name, client)
    elif provider == "responses":
        model = agents.OpenAIResponsesModel(name, client)
    else:
        pytest.importorskip("litellm").telemetry = False
        from agents.extensions.models.litellm_model import LitellmModel

        model = LitellmModel(f"{provider}/{name}", url, None if provider == "bedrock" else "none")
    own = {key: settings.pop(key, None) for key in ("max_tokens", "include_usage")}
    options = agents.ModelSettings(**own, extra_args=settings or None)
    functions = [agents.function_tool(tool) for tool in tools]
    agent = agents.Agent("agent", model=model, model_settings=options, tools=functions)

    async def ask(bus, text, stream):
        if not stream:
            return (await GuardedRunner(bus).run(agent, text)).final_output
        result = GuardedRunner(bus).run_streamed(agent, text)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return ask


def _pydantic_ai(provider, client, url, name, tools, settings):
    from pydantic_ai import Agent

    from guardbus_pydantic_ai import capability

    package, kind, host, keyword = {
        "chat": ("openai", "OpenAIChatModel", "OpenAIProvider", "openai_client"),
        "responses": ("openai", "OpenAIResponsesModel", "OpenAIProvider", "openai_client"),
        "azure": ("openai", "OpenAIChatModel", "AzureProvider", "openai_client"),
        "anthropic": ("anthropic", "AnthropicModel", "AnthropicProvider", "anthropic_client"),
        "gemini": ("google", "GoogleModel", "GoogleProvider", "client"),
        "bedrock": ("bedrock", "BedrockConverseModel", "BedrockProvider", "bedrock_client"),
    }[provider]
    hosts = import_module(f"pydantic_ai.providers.{host.removesuffix('Provider').lower()}")
    kind = getattr(import_module(f"pydantic_ai.models.{package}"), kind)
    model = kind(name, provider=getattr(hosts, host)(**{keyword: client}), settings=settings)

    async def ask(bus, text, stream):
        agent = Agent(model, tools=tools, capabilities=[capability(bus)])
        if not stream:
            return (await agent.run(text)).output
        async with agent.run_stream_events(text) as events:
            return [event async for event in events][-1].result.output

    return ask


FRAMEWORKS = {
    "maf": _maf,
    "langchain": _langchain,
    "openai_agents": _openai_agents,
    "pydantic_ai": _pydantic_ai,
}
