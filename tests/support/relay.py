"""A TCP relay on loopback, which can lose a reply by breaking its connection."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, server):
        host, _, port = server.rpartition(":")
        self._server, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.cuts, self._marker = 0, None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at_reply(self, marker):
        """Once, in place of passing on what the server sends with these bytes in it."""
        self._marker = marker

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._server)
                for ends in ((client, server, False), (server, client, True)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, is_reply):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if is_reply and self._marker and self._marker in data:
                    self.cuts, self._marker = self.cuts + 1, None
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
