"""A provider behind TLS."""

import os
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.models.provider import build_chunk, encode_event
from tests.waiting import simulate_latency_sync

CLIENT_PROGRAM = """
import asyncio, sys
from viewfinder import ModelError
from viewfinder.models import OpenAIChat

for _ in range(3):
    try:
        asyncio.run(OpenAIChat("any", base_url=sys.argv[1], max_retries=0).generate("Hi"))
    except ModelError as error:
        print(error.kind)
"""


class TruncatedBurstHandler(BaseHTTPRequestHandler):
    """Sends 100 text deltas in quick succession, then closes without a finish reason."""

    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for _ in range(100):
            self.wfile.write(encode_event(build_chunk(content="a")))
            simulate_latency_sync(0.00008)


def write_certificate(pem_path):
    """Write a private key and a self-signed certificate for 127.0.0.1 to `pem_path`."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    alternative_name = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(alternative_name, critical=False).sign(key, SHA256())
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pem_path.write_bytes(key_pem + certificate.public_bytes(Encoding.PEM))


def test_truncated_burst_over_tls_raises_a_stream_error(tmp_path):
    pem_path = tmp_path / "test.pem"
    write_certificate(pem_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_path)

    with HTTPServer(("127.0.0.1", 0), TruncatedBurstHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # aiohttp reads SSL_CERT_FILE when it is imported, so the client needs its own process.
        client = subprocess.run(
            [sys.executable, "-c", CLIENT_PROGRAM, f"https://127.0.0.1:{server.server_port}"],
            env=os.environ | {"SSL_CERT_FILE": str(pem_path)},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert client.stdout.split() == ["stream"] * 3, client.stderr
