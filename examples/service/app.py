"""A support service for two tenants. It needs no key: `python examples/service/app.py`."""

import argparse
import json
import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from agent_framework import MCPStdioTool
from database import Database
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, StrictBool
from support_agent import REFUNDS, new_agent, open_bus
from tenant import Tenant

from guardbus import ApprovalRequest, ConfigError
from guardbus_maf import answer

TENANTS = ("acme", "globex")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    folder, tenants = app.state.folder, {}
    server = str(Path(__file__).with_name("orders.py"))
    async with AsyncExitStack() as stack:
        orders = MCPStdioTool(name="orders", command=sys.executable, args=[server])
        await stack.enter_async_context(orders)
        for name in TENANTS:
            bus = await stack.enter_async_context(open_bus(name, folder))
            database = Database(folder / f"{name}.db")
            stack.callback(database.close)
            tenants[name] = Tenant(name, bus, new_agent(bus, orders, database.pay), database)
            stack.push_async_callback(tenants[name].finish)
        yield {"tenants": tenants}


async def find_tenant(tenant: str, request: Request) -> Tenant:
    if tenant not in request.state.tenants:
        raise HTTPException(404, "There is no such tenant.")
    return request.state.tenants[tenant]


async def require_token(request: Request, authorization: Annotated[str, Header()] = "") -> None:
    expected = f"Bearer {request.app.state.token}"
    if not secrets.compare_digest(authorization.encode(), expected.encode()):
        raise HTTPException(401, "This needs the operator's token.")


CurrentTenant = Annotated[Tenant, Depends(find_tenant)]
# A real service takes the customer from its login, not from the path.
customers = APIRouter(prefix="/{tenant}/customers/{customer}")
operators = APIRouter(prefix="/{tenant}/operator", dependencies=[Depends(require_token)])


class Strict(BaseModel, extra="forbid"):
    """A misspelt "args" must not approve the call as it stands."""


class Limit(Strict):
    limit: str | None


class Said(Strict):
    text: str
    session: str | None = None


class Decision(Strict):
    approved: StrictBool
    by: str
    args: dict[str, Any] | None = None
    note: str | None = None


@customers.post("/chat")
async def chat(tenant: CurrentTenant, customer: str, said: Said) -> StreamingResponse:
    session = said.session or tenant.new_session(customer)
    if tenant.database.load(session, customer) is None:
        raise HTTPException(404, "There is no such conversation.")
    events = tenant.start(session, customer, said.text)

    async def lines() -> AsyncIterator[str]:
        yield f"event: session\ndata: {json.dumps(session)}\n\n"
        async for name, data in events:
            yield f"event: {name}\ndata: {json.dumps(data)}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@customers.get("/chat/{session}")
async def history(tenant: CurrentTenant, customer: str, session: str) -> list[dict[str, str]]:
    if (saved := tenant.database.load(session, customer)) is None:
        raise HTTPException(404, "There is no such conversation.")
    messages = saved.state.get("in_memory", {}).get("messages", [])
    return [{"role": message.role, "text": message.text} for message in messages if message.text]


@operators.get("/approvals")
async def pending(tenant: CurrentTenant, after: str | None = None) -> list[dict[str, Any]]:
    return [
        {"id": each.id, "tool": each.call.name, "args": each.call.args, "tags": each.tags}
        for each in await tenant.bus.approvals.pending(after=after)
    ]


@operators.post("/approvals/{id}")
async def decide(tenant: CurrentTenant, id: str, decision: Decision) -> dict[str, str]:
    return await resumed(tenant, await tenant.bus.approvals.decide(id, **dict(decision)))


@operators.post("/approvals/{id}/resume")
async def resume(tenant: CurrentTenant, id: str) -> dict[str, str]:
    """Resume a request that was decided elsewhere, or just before a crash."""
    return await resumed(tenant, await tenant.bus.approvals.get(id))


async def resumed(tenant: Tenant, decided: ApprovalRequest) -> dict[str, str]:
    turn = tenant.start(decided.session_id or "", decided.tags["customer"], answer(decided))
    events = [event async for event in turn]
    if events[-1][0] == "error":
        raise HTTPException(409, "The conversation could not be resumed, or has been already.")
    return {"reply": "".join(data for name, data in events if name == "text")}


@operators.put("/customers/{customer}/limit")
async def set_limit(tenant: CurrentTenant, customer: str, new: Limit) -> dict[str, str]:
    account = REFUNDS.account(tenant.bus, customer)
    await account.set_limit(new.limit)
    return {"remaining": str((await account.balance()).remaining)}


@operators.delete("/customers/{customer}")
async def forget(tenant: CurrentTenant, customer: str) -> dict[str, int]:
    gone = await tenant.bus.forget(tags={"customer": customer})
    tenant.database.forget(customer)
    return {"sessions": len(gone.sessions), "requests": gone.requests}


async def refused(request: Request, error: Exception) -> JSONResponse:
    """A `ConfigError` from guardbus says what was wrong, and means that nothing has changed."""
    return JSONResponse({"detail": str(error)}, 409)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--data", type=Path, default=Path("service-data"), help="a folder")
    options = parser.parse_args()
    options.data.mkdir(mode=0o700, parents=True, exist_ok=True)

    app = FastAPI(lifespan=lifespan, exception_handlers={ConfigError: refused})
    app.include_router(customers)
    app.include_router(operators)
    app.state.folder = options.data
    app.state.token = os.environ.get("OPERATOR_TOKEN") or secrets.token_urlsafe(16)
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        if not os.environ.get("OPERATOR_TOKEN"):
            print(f"The operator's token is {app.state.token}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
