"""A loopback server for the OpenAI, Anthropic, Gemini and Ollama formats, with fault injection.

It replaces a provider in tests and benchmarks of the transport. It never represents a model.
"""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field
from hashlib import sha256
from math import log

from aiohttp import web

MODELS = {
    "openai": "openai/gpt-6-luna",
    "anthropic": "anthropic/claude-haiku-4-5",
    "gemini": "gemini/gemini-3.5-flash-lite",
    "ollama": "ollama_chat/llama3",
}
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


@dataclass
class Request:
    number: int
    format: str
    body: dict
    headers: dict
    time: float

    @property
    def question(self):
        if self.format == "gemini":
            return self.body["contents"][-1]["parts"][0]["text"]
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[0]["text"]

    @property
    def fingerprint(self):
        """A hash of the request body, including the seed."""
        return int.from_bytes(sha256(json.dumps(self.body, sort_keys=True).encode()).digest()[:8])


@dataclass
class Reply:
    text: str | None = None
    status: int = 200
    delay: float = 0.0
    truncated: bool = False
    filtered: bool = False
    headers: dict = field(default_factory=dict)
    probabilities: dict | None = None
    raw: str | None = None
    """Sent instead of a body in the provider's format."""
    disconnect: bool = False
    release: threading.Event | None = None
    """The reply is withheld until this is set."""
    model: str | None = None
    """The model that answers. Defaults to the requested one."""
    message: dict = field(default_factory=dict)
    usage: dict = field(default_factory=dict)
    """These two override fields of a body in OpenAI's format."""


def format_decision(action="buy", size=0.01, **fields):
    return json.dumps({"action": action, "size": size, "reason": "because", **fields})


def reply_randomly(request):
    """Return a decision that is independent between requests, and the same for the same request."""
    action = ("buy", "sell", "hold")[request.fingerprint % 3]
    if request.body.get("logprobs"):
        return Reply(action, probabilities={"buy": 0.3, "sell": 0.3, "hold": 0.4})
    return Reply(format_decision(action, note=f"note {request.fingerprint % 1000}"))


class FakeLlmServer:
    """`responder` maps each `Request` to a `Reply`, or to the text of one."""

    def __init__(self, responder=reply_randomly):
        self.responder = responder
        self.requests = []
        self.in_flight = self.peak_in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_site(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def get_address(self, format="openai"):
        path = {"openai": "/v1", "gemini": "/v1beta"}.get(format, "")
        return f"http://127.0.0.1:{self.port}{path}"

    def set_replies(self, *replies):
        """Return `replies` in order, and then repeat the last one."""
        first_number = len(self.requests)
        self.responder = lambda request: replies[
            min(request.number - first_number, len(replies) - 1)
        ]

    async def _start_site(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle_request, access_log=None, handler_cancellation=True),
            shutdown_timeout=0.01,
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _handle_request(self, http_request):
        format = _detect_format(http_request.path)
        if format is None:
            return web.json_response({"error": {"message": "no such page"}}, status=404)
        body = await http_request.json()
        request = Request(
            len(self.requests), format, body, dict(http_request.headers), time.monotonic()
        )
        self.requests.append(request)
        reply = self.responder(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            await asyncio.sleep(reply.delay)
            while reply.release and not reply.release.is_set():
                await asyncio.sleep(0.005)
        finally:
            self.in_flight -= 1
        if reply.disconnect:
            http_request.transport.close()
        if reply.raw is not None:
            return web.Response(
                text=reply.raw, status=reply.status, content_type="application/json"
            )
        content = (
            {"model": reply.model or body.get("model")} | _BODY_BUILDERS[format](reply)
            if reply.status == 200
            else _build_error_body(format, reply)
        )
        return web.json_response(content, status=reply.status, headers=reply.headers)


def _detect_format(path):
    if path.endswith(":generateContent"):
        return "gemini"
    if path.endswith("/v1/chat/completions"):
        return "openai"
    return {"/v1/messages": "anthropic", "/api/chat": "ollama"}.get(path)


def _build_error_body(format, reply):
    message = reply.text or "something went wrong"
    if format == "ollama":
        return {"error": message}
    if format == "gemini":
        return {"error": {"code": reply.status, "message": message, "status": "ERROR"}}
    return {"type": "error", "error": {"type": "error", "message": message}}


def _build_openai_body(reply):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": reply.text} | reply.message,
        "finish_reason": "length" if reply.truncated else "stop",
    }
    if reply.filtered:
        choice["finish_reason"] = "content_filter"
    if reply.probabilities:
        top = [
            {"token": t, "logprob": log(p), "bytes": None} for t, p in reply.probabilities.items()
        ]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "choices": [choice],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        | reply.usage,
    }


def _build_anthropic_body(reply):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": reply.text}] if reply.text else [],
        "stop_reason": "max_tokens" if reply.truncated else "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _build_gemini_body(reply):
    parts = [{"text": reply.text}] if reply.text else []
    return {
        "candidates": [
            {
                "content": {"role": "model", "parts": parts},
                "finishReason": "MAX_TOKENS" if reply.truncated else "STOP",
            }
        ],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _build_ollama_body(reply):
    return {
        "created_at": "2025-01-01T00:00:00Z",
        "message": {"role": "assistant", "content": reply.text or ""},
        "done": True,
        "done_reason": "length" if reply.truncated else "stop",
        "prompt_eval_count": INPUT_TOKENS,
        "eval_count": OUTPUT_TOKENS,
    }


_BODY_BUILDERS = {
    "openai": _build_openai_body,
    "anthropic": _build_anthropic_body,
    "gemini": _build_gemini_body,
    "ollama": _build_ollama_body,
}
