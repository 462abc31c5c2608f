from tests.gateway.fixtures import model, open_gateway, people

__all__ = ["model", "open_gateway", "people"]
