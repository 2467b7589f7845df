"""A loopback TCP proxy that can lose the server's answers, go silent and cut its connections."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self._sockets = []
        self._closed = False
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.losing_answers = False
        self.silent = False  # as when a cable is pulled: nothing passes, and nothing is closed
        self.connections = 0  # that the client has not closed
        self.requests = 0  # pieces of data that clients have sent
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._closed = True
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Break the open connections. New ones lose nothing."""
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.losing_answers = self.silent = False

    def _accept(self):
        while not self._closed:
            with contextlib.suppress(TimeoutError):
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except ConnectionError:
                    client.close()
                    continue
                self._sockets += [client, server]
                self.connections += 1
                for args in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=args, daemon=True).start()

    def _pump(self, source, sink, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.requests += not answers
                if not (self.silent or (answers and self.losing_answers)):
                    sink.sendall(data)
            if not self.silent:
                sink.shutdown(socket.SHUT_WR)
        if not answers:
            self.connections -= 1
