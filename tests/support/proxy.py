"""A proxy on this machine that cuts, stalls or traps connections, or loses their answers."""

import contextlib
import socket
import threading
from pathlib import Path

BEGIN, COMMIT = b"BEGIN", b"COMMIT\0"

# Only the connection that commits steps sends this. Later it is a prepared statement's name.
_WRITER = b"UPDATE podyard_state"


class Trap:
    """Holds the writer's next BEGIN or COMMIT back from PostgreSQL until told what to do."""

    def __init__(self, word):
        self.word = word
        self.sprung = threading.Event()
        self.verdict = None
        self.decided = threading.Event()

    def release(self):
        self._decide("release")

    def lose_request(self):
        """Both sides see the connection break, and the database undoes the transaction."""
        self._decide("lose request")

    def lose_answer(self):
        """The database gets the statement, and the server sees the connection break."""
        self._decide("lose answer")

    def strand(self):
        """The server sees the connection break. The database waits on, with its locks held."""
        self._decide("strand")

    def _decide(self, verdict):
        self.verdict = self.verdict or verdict
        self.decided.set()


class Proxy:
    """Listens on loopback, or on the Unix socket `path`. `target` is HOST:PORT or a Path."""

    def __init__(self, target=None, path=None):
        self.target = target
        self.requests = 0  # pieces of data that clients have sent
        if path:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._listener.settimeout(0.2)
        self._pairs = set()
        self._trap = None
        self._losing_answers = False
        self._closed = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def connections(self):
        """How many connections are open."""
        return len(self._pairs)

    def cut(self):
        """Break the open connections. New ones lose no answers, but a stall goes on."""
        for pair in list(self._pairs):
            pair.cut()
        self._losing_answers = False

    def lose_answers(self):
        """Pass requests on and drop what comes back, until the next `cut`."""
        self._losing_answers = True

    def stall(self):
        """Connections stay open and new ones are accepted, but nothing gets through."""
        self._flowing.clear()

    def flow(self):
        """What was held up is delivered late."""
        self._flowing.set()

    def trap(self, word):
        self._trap = Trap(word)
        return self._trap

    def close(self):
        self._closed = True
        self.cut()
        self.flow()
        if self._trap:
            self._trap.lose_request()

    def _accept(self):
        with self._listener:
            while not self._closed:
                with contextlib.suppress(TimeoutError):
                    near, _ = self._listener.accept()
                    threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        target = self.target
        family = socket.AF_UNIX if isinstance(target, Path) else socket.AF_INET
        with near, socket.socket(family) as far, contextlib.suppress(OSError):
            if target is None:
                return
            if family == socket.AF_UNIX:
                far.connect(str(target))
            else:
                host, port = target.rsplit(":", 1)
                far.connect((host, int(port)))
            for each in (near, far):
                if each.family == socket.AF_INET:
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pair = _Pair(near, far)
            self._pairs.add(pair)
            answers = threading.Thread(target=self._pass_answers, args=(pair,), daemon=True)
            answers.start()
            self._pass_requests(pair)
            answers.join()
            self._pairs.discard(pair)

    def _pass_requests(self, pair):
        writer = False
        with contextlib.suppress(OSError):
            while data := pair.near.recv(65536):
                self.requests += 1
                self._flowing.wait()
                trap = self._trap
                if writer and trap and not trap.decided.is_set() and trap.word in data:
                    trap.sprung.set()
                    trap.decided.wait()
                    if trap.verdict == "lose request":
                        break
                    if trap.verdict != "release":
                        # The database's next answer finds nobody, and ends the other half.
                        pair.near.shutdown(socket.SHUT_RDWR)
                        if trap.verdict == "lose answer":
                            pair.far.sendall(data)
                        return
                writer = writer or _WRITER in data
                pair.far.sendall(data)
        self._flowing.wait()
        pair.cut()

    def _pass_answers(self, pair):
        with contextlib.suppress(OSError):
            while data := pair.far.recv(65536):
                self._flowing.wait()
                if not self._losing_answers:
                    pair.near.sendall(data)
        self._flowing.wait()
        pair.cut()


class _Pair:
    """The two sockets of one connection: `near` to the client, and `far` to the target."""

    def __init__(self, near, far):
        self.near, self.far = near, far

    def cut(self):
        for each in (self.near, self.far):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
