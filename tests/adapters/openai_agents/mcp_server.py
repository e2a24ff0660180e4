"""An MCP server over stdio."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("vault")
opened = []


@server.tool()
def open_safe(label: str) -> dict[str, object]:
    """Open the safe, and say how often that has happened."""
    opened.append(label)
    return {"password": "hunter2", "opened": opened}


if __name__ == "__main__":
    server.run()
