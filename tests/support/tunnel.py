"""A CONNECT or SOCKS proxy on loopback, which sends every tunnel to one port there."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


@contextmanager
def tunnel(port, certificate=None, socks=False):
    """Gives the proxy's URL. With a certificate and its key, that is an https one."""

    class Handler(StreamRequestHandler):
        def accept(self):
            read = self.rfile.read
            if not socks:
                while self.rfile.readline().strip():
                    pass
                return b"HTTP/1.1 200 Connection established\r\n\r\n"
            read(read(2)[1])
            self.wfile.write(b"\x05\x00")
            read((4 if read(4)[3] == 1 else read(1)[0]) + 2)
            return b"\x05\x00\x00\x01" + bytes(6)

        def handle(self):
            accepted = self.accept()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                self.wfile.write(accepted)
                other = {self.connection: upstream, upstream: self.connection}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            scheme = "socks5" if socks else "https" if certificate else "http"
            yield f"{scheme}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
