"""A SOCKS5 proxy on loopback that leads to one loopback port, whatever is asked for."""

import select
import socket
import threading
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer

BY_NAME = 3


@contextmanager
def socks_proxy(port):
    """Its address, and the hosts that it has been asked for."""
    asked = []

    class Handler(BaseRequestHandler):
        def take(self, count):
            return self.request.recv(count, socket.MSG_WAITALL)

        def handle(self):
            self.take(self.take(2)[1])
            self.request.sendall(b"\5\0")
            asked.append(self.take(self.take(1)[0] if self.take(4)[3] == BY_NAME else 4))
            self.take(2)
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(("127.0.0.1", port)) as far:
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"socks5h://127.0.0.1:{proxy.server_address[1]}", asked
        finally:
            proxy.shutdown()
