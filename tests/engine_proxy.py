"""The real engine behind a socket that a test can cut, since the engine itself may serve others."""

import socket
import threading
from contextlib import suppress


class EngineProxy:
    def __init__(self, path, engine_path, cut_at):
        """`cut_at` is asked about all that the client sends. The engine gets that request, and no answer comes."""
        self._engine_path, self._cut_at = engine_path, cut_at
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._sockets = [self._listener]
        self.address, self.is_cut = f"unix://{path}", False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, engine = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += [client, engine]
                engine.connect(self._engine_path)
                for way in ((client, engine, self._cut_at), (engine, client, lambda _: False)):
                    threading.Thread(target=self._forward, args=way, daemon=True).start()

    def _forward(self, source, target, cut_at):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_cut:
                self.is_cut |= bool(cut_at(data))
                target.sendall(data)
                if self.is_cut:
                    self.cut()
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
