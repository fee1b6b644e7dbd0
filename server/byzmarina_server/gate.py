"""Checks every call's token before a byte of its request is read."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from byzmarina.errors import Reason
from byzmarina_server.access import Tokens

REQUEST_SECONDS = 10.0

Context = Any
Request = TypeVar("Request", bound=Message)

_CODES = {
    Reason.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Reason.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    Reason.WRONG_SETTINGS: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.WRONG_SESSION: grpc.StatusCode.NOT_FOUND,
    Reason.RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Gate:
    def __init__(self, tokens: Tokens, reject: Callable[[int | None, Reason], None]) -> None:
        self._tokens = tokens
        self._reject = reject

    async def slot(self, context: Context) -> int:
        slot = self._tokens.slot_of(header(context, "authorization"))
        if slot is None:
            await self.refuse(context, None, Reason.UNAUTHENTICATED, "unknown credential")
        return slot

    async def request(
        self, context: Context, slot: int, kind: type[Request]
    ) -> tuple[Request, int]:
        """The call's one request, and its size."""
        data = grpc.aio.EOF
        with suppress(TimeoutError):
            async with asyncio.timeout(REQUEST_SECONDS):
                data = await context.read()
        request = None
        with suppress(DecodeError):
            request = None if data is grpc.aio.EOF else kind.FromString(data)
        if request is None:
            await self.refuse(context, slot, Reason.MALFORMED, f"expected a {kind.__name__}")
        return request, len(data)

    async def refuse(
        self, context: Context, slot: int | None, reason: Reason, why: str
    ) -> NoReturn:
        self._reject(slot, reason)
        await context.abort(_CODES.get(reason, grpc.StatusCode.INVALID_ARGUMENT), why)
        raise AssertionError("abort never returns")


def header(context: Context, name: str) -> str:
    return next((value for key, value in context.invocation_metadata() if key == name), "")
