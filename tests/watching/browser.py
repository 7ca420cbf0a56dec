"""One tab of headless Chromium, driven over its DevTools pipe. It can reach only 127.0.0.1."""

from __future__ import annotations

import base64
import json
import os
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any, Self

from tests.harness.cluster import PATIENCE, wait_for
from tests.harness.tools import tool

FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    # Its sandbox does not start as root, nor inside Bazel's.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser:
    """`password` is what its user types when a page asks for one."""

    def __init__(self, folder: Path, password: str = "") -> None:
        self.password = password
        self.requests: list[str] = []
        # Exceptions, breaches of the content policy, and failed requests.
        self.problems: list[str] = []
        self._last_id = 0
        self._unread = b""
        self._session: dict[str, str] = {}
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(PATIENCE)
        command = [str(tool("chromium")), *FLAGS, f"--user-data-dir={folder}/profile"]
        with theirs, (folder / "chromium.log").open("w") as log:
            self._process = subprocess.Popen(
                # It reads descriptor 3 and writes 4.
                ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", *command],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                # Its own temporary folder holds a socket, whose path must be short.
                env=os.environ | {"HOME": str(folder), "TMPDIR": "/tmp"},
                start_new_session=True,
            )
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Fetch.enable", handleAuthRequests=True)
        self.resize(1200, 900)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()  # It exits when the pipe does.
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _send(self, method: str, **parameters: object) -> int:
        self._last_id += 1
        message = {"id": self._last_id, "method": method, "params": parameters, **self._session}
        self._pipe.sendall(json.dumps(message).encode() + b"\0")
        return self._last_id

    def _receive(self) -> Any:
        while b"\0" not in self._unread:
            if not (more := self._pipe.recv(1 << 20)):
                raise RuntimeError("Chromium has ended; see chromium.log")
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _handle(self, event: str | None, details: Any) -> None:
        if event == "Fetch.requestPaused":
            self.requests.append(details["request"]["url"])
            self._send("Fetch.continueRequest", requestId=details["requestId"])
        elif event == "Fetch.authRequired":
            typed = {"response": "ProvideCredentials", "username": "me", "password": self.password}
            self._send(
                "Fetch.continueWithAuth",
                requestId=details["requestId"],
                authChallengeResponse=typed if self.password else {"response": "CancelAuth"},
            )
        elif event in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(json.dumps(details))

    def call(self, method: str, **parameters: object) -> Any:
        number = self._send(method, **parameters)
        while (message := self._receive()).get("id") != number:
            self._handle(message.get("method"), message.get("params"))
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def evaluate(self, script: str) -> Any:
        outcome = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        if "exceptionDetails" in outcome:
            raise RuntimeError(f"{script}: {outcome['result']}")
        return outcome["result"].get("value")

    def each(self, selector: str, value: str = "node.textContent") -> list[Any]:
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{nodes}.map((node) => {value})"))

    def await_text(self, selector: str, text: str = "") -> None:
        try:
            wait_for(lambda: any(text in it for it in self.each(selector)), f"{selector}: {text}")
        except TimeoutError as error:
            error.add_note(f"{self.each('body')}\n{self.problems}")
            raise

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
