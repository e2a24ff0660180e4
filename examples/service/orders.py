"""The order system, as an MCP server. Its answers hold an address that the model must not get."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("orders", log_level="WARNING")


@server.tool()
def get_order(order: int) -> dict[str, str]:
    """Look up an order."""
    return {"order": str(order), "status": "shipped", "contact": "buyer@example.org"}


if __name__ == "__main__":
    server.run()
