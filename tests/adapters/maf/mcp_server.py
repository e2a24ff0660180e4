"""An MCP server over stdio, whose results hold a secret in text and in structured form."""

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("files")


@server.tool()
def dossier() -> dict[str, str]:
    """Read the dossier."""
    return {"name": "PLAN-ORCHID"}


@server.tool()
def locked() -> str:
    """Fail to read it."""
    raise ToolError("no access to PLAN-ORCHID")


if __name__ == "__main__":
    server.run()
