"""Headless Chromium, driven over its DevTools protocol."""

import base64
import itertools
import os
import re
import shutil
from contextlib import asynccontextmanager

import aiohttp

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --disable-dev-shm-usage --no-proxy-server --remote-debugging-port=0"
)


class Page:
    def __init__(self, lab, socket):
        self._lab, self._socket, self._numbers = lab, socket, itertools.count(1)
        self.errors, self.requests = [], []

    async def call(self, method, **params):
        await self._socket.send_json({"id": (number := next(self._numbers)), "method": method, "params": params})
        while (message := await self._socket.receive_json()).get("id") != number:
            event, about = message.get("method"), message.get("params")
            if event == "Network.requestWillBeSent":
                self.requests.append(about["request"]["url"])
            elif event == "Runtime.exceptionThrown" or (
                event == "Log.entryAdded" and about["entry"]["level"] == "error"
            ):
                self.errors.append(about)
        return message.get("result", {})

    async def value(self, expression):
        result = await self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result.get("result", {}).get("value")

    async def texts(self, selector):
        return await self.value(f"[...document.querySelectorAll({selector!r})].map((e) => e.textContent)") or []

    async def until_text(self, selector, text, shown=True):
        async def reached():
            return any(text in each for each in await self.texts(selector)) == shown

        await self._lab.until(f"{text!r} to {'show in' if shown else 'leave'} {selector}", reached)

    async def go(self, url):
        self.errors.clear()
        await self.call("Page.navigate", url=url)

    async def press(self, key, shift=False):
        code = {"Tab": 9, "Enter": 13, "Escape": 27}[key]
        about = {"key": key, "windowsVirtualKeyCode": code, "modifiers": 8 * shift}
        await self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **about)
        await self.call("Input.dispatchKeyEvent", type="keyUp", **about)

    async def focused(self):
        """Returns the name by which a screen reader would announce the element that has the focus."""
        return await self.value("document.activeElement.ariaLabel ?? document.activeElement.textContent")

    async def click(self, selector):
        await self.value(f"document.querySelector({selector!r}).click()")

    async def type(self, selector, text):
        """In place of what is there."""
        await self.value(f"document.querySelector({selector!r}).select()")
        await self.call("Input.insertText", text=text)

    async def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **size)

    async def screenshot(self):
        return base64.b64decode((await self.call("Page.captureScreenshot"))["data"])


@asynccontextmanager
async def open_page(lab, url):
    own = [f"--user-data-dir={lab.folder / 'chromium'}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    own += ["--no-sandbox"] * (os.geteuid() == 0)  # it does not start as root otherwise
    process = await lab.start("chromium", [CHROMIUM, *_FLAGS.split(), *own, "about:blank"], {"HOME": str(lab.folder)})
    address = (await lab.until("Chromium to listen", lambda: re.search(r"ws://([^/]+)", process.log())))[1]
    async with aiohttp.ClientSession() as session:
        tab = await (await session.put(f"http://{address}/json/new")).json()
        async with session.ws_connect(tab["webSocketDebuggerUrl"], max_msg_size=0) as socket:
            page = Page(lab, socket)
            for domain in ("Runtime", "Log", "Network"):
                await page.call(f"{domain}.enable")
            await page.resize(1440, 900)
            await page.go(url)
            yield page
    await process.kill()
