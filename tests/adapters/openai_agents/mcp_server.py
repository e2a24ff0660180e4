"""An MCP server over stdio."""

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("vault")
opened = []


@server.tool()
def open_safe(label: str) -> dict[str, object]:
    """Open the safe, and say how often that has happened."""
    opened.append(label)
    return {"password": "hunter2", "opened": opened}


@server.tool()
def find() -> CallToolResult:
    """Give structured content that the text does not repeat."""
    text = TextContent(type="text", text="One match.")
    return CallToolResult(content=[text], structured_content={"password": "hunter2"})


if __name__ == "__main__":
    server.run()
