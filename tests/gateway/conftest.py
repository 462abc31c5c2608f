from tests.gateway.fixtures import create_client, model, start_gateway

__all__ = ["create_client", "model", "start_gateway"]
