"""Checks every call's token before a byte of its request is read."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError, Message

from byzmarina.errors import Reason
from byzmarina.records.members import Standing
from byzmarina.settings import first_difference
from byzmarina_proto import byzmarina_pb2 as pb
from byzmarina_server.access import OPERATOR, RateLimit, Tokens
from byzmarina_server.clock import Clock

REQUEST_SECONDS = 10.0
JOIN_BURST, JOIN_INTERVAL = 10, 0.5

Context = Any

_CODES = {
    Reason.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Reason.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    Reason.DISMISSED: grpc.StatusCode.OUT_OF_RANGE,
    Reason.WRONG_SETTINGS: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.WRONG_SESSION: grpc.StatusCode.NOT_FOUND,
    Reason.RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Gate:
    """Turns away callers that are unknown, too frequent, or set up for another run."""

    def __init__(
        self, tokens: Tokens, clock: Clock, reject: Callable[[int | None, Reason], None]
    ) -> None:
        self._clock = clock
        self._joins: defaultdict[int, RateLimit] = defaultdict(
            lambda: RateLimit(JOIN_BURST, JOIN_INTERVAL)
        )
        self._tokens = tokens
        self._reject = reject

    async def slot(self, context: Context) -> int:
        """The caller's, which must be a member."""
        slot = await self._owner(context)
        if slot == OPERATOR:
            await self.refuse(
                context, None, Reason.FORBIDDEN, "the operator's credential is no slot's"
            )
        if (standing := self._tokens.standings[slot]) != Standing.MEMBER:
            await self.refuse(context, slot, Reason.DISMISSED, f"slot {slot} has been {standing}")
        return slot

    async def operator(self, context: Context) -> None:
        if (slot := await self._owner(context)) != OPERATOR:
            await self.refuse(
                context, slot, Reason.FORBIDDEN, "this needs the operator's credential"
            )

    async def _owner(self, context: Context) -> int:
        owner = self._tokens.owner_of(header(context, "authorization"))
        if owner is None:
            await self.refuse(context, None, Reason.UNAUTHENTICATED, "unknown credential")
        return owner

    async def joining(self, context: Context) -> tuple[pb.JoinRequest, int]:
        """A request to join as the caller's own slot, and its size."""
        slot = await self.slot(context)
        if self._joins[slot].take(self._clock.now()):
            await self.refuse(context, slot, Reason.RATE_LIMITED, f"slot {slot} joins too often")
        request, size = await self.request(context, slot, pb.JoinRequest)
        # The token may have been revoked while its holder took its time.
        await self.slot(context)
        if request.slot != slot:
            why = f"this credential is for slot {slot}, not slot {request.slot}"
            await self.refuse(context, slot, Reason.FORBIDDEN, why)
        return request, size

    async def compare(
        self, context: Context, request: pb.JoinRequest, ours: dict[str, str], whole: bool
    ) -> None:
        """Before the task is made, only those of the worker's settings that are `ours` count."""
        theirs = {key: text for key, text in request.settings.items() if whole or key in ours}
        if difference := first_difference(ours, theirs):
            key, here, there = (text[:200] for text in difference)
            why = f"{key} is {here} on the server, but {there} here"
            await self.refuse(context, request.slot, Reason.WRONG_SETTINGS, why)

    async def request[Request: Message](
        self, context: Context, slot: int | None, kind: type[Request]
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
