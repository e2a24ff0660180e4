"""One request through each provider's real client, with dummy credentials and no retries."""

import ssl
from contextlib import closing
from functools import cache

import anyio
import pytest

HI = [{"role": "user", "content": "Hi"}]


def _plain_http():
    """Loading the certificates would take longer than the rest of a test."""
    import httpx2

    return {"http_client": httpx2.AsyncClient(verify=False), "api_key": "none", "max_retries": 0}


def openai_client(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, **_plain_http())


def azure_client(url):
    from openai import AsyncAzureOpenAI

    return AsyncAzureOpenAI(azure_endpoint=url, api_version="2024-10-21", **_plain_http())


def anthropic_client(url):
    from anthropic import AsyncAnthropic

    return AsyncAnthropic(base_url=url, **_plain_http())


async def _drain(reply, stream):
    if stream:
        async for _ in reply:
            pass


async def openai(url, stream=False):
    async with openai_client(url) as client:
        reply = await client.chat.completions.create(model="m", messages=HI, stream=stream)
        await _drain(reply, stream)


async def anthropic(url, stream=False):
    async with anthropic_client(url) as client:
        reply = await client.messages.create(model="m", max_tokens=9, messages=HI, stream=stream)
        await _drain(reply, stream)


def google_client(url):
    genai = pytest.importorskip("google.genai")
    options = {"base_url": url, "retry_options": {"attempts": 1}}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    options |= {"client_args": {"verify": tls}, "async_client_args": {"verify": tls, "ssl": tls}}
    return genai.Client(vertexai=False, api_key="none", http_options=options)


@cache
def _aws_session():
    import botocore.session

    return botocore.session.get_session()


def bedrock_client(url, attempts=1, service="bedrock-runtime"):
    from botocore.config import Config

    return _aws_session().create_client(
        service,
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries={"total_max_attempts": attempts}, defaults_mode="legacy"),
    )


async def google(url, stream=False):
    client = google_client(url)

    def ask():
        with client:
            if stream:
                list(client.models.generate_content_stream(model="m", contents="Hi"))
            else:
                client.models.generate_content(model="m", contents="Hi")

    await anyio.to_thread.run_sync(ask)


async def google_async(url, stream=False):
    with google_client(url) as client:
        async with client.aio:
            models = client.aio.models
            ask = models.generate_content_stream if stream else models.generate_content
            await _drain(await ask(model="m", contents="Hi"), stream)


async def bedrock(url, stream=False, attempts=1):
    def ask():
        client = bedrock_client(url, attempts)
        request = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
        with closing(client):
            if stream:
                with closing(client.converse_stream(**request)["stream"]) as reply:
                    list(reply)
            else:
                client.converse(**request)

    await anyio.to_thread.run_sync(ask)


async def azure(url):
    from azure.core import PipelineClient
    from azure.core.rest import HttpRequest

    def ask():
        with PipelineClient(url, policies=[]) as client:
            client.send_request(HttpRequest("POST", url, json={})).raise_for_status()

    await anyio.to_thread.run_sync(ask)


async def azure_async(url):
    from azure.core import AsyncPipelineClient
    from azure.core.rest import HttpRequest

    async with AsyncPipelineClient(url, policies=[]) as client:
        (await client.send_request(HttpRequest("POST", url, json={}))).raise_for_status()


ALL = [openai, anthropic, google, google_async, bedrock, azure, azure_async]
