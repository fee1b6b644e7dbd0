"""A worker's session against a server that ends its upload alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from byzmarina.transport.channel import SERVICE
from byzmarina_proto import byzmarina_pb2 as pb
from byzmarina_worker import session as sessions
from byzmarina_worker.link import Link


def test_it_reads_what_has_come_and_then_ends_for_a_new_one(monkeypatch):
    monkeypatch.setattr(sessions, "LAST_WORDS_SECONDS", 0.2)
    over = threading.Event()

    def pull(request, context):
        yield pb.Broadcast(refused="last words").SerializeToString()
        over.wait(30)

    def push(requests, context):
        context.abort(grpc.StatusCode.CANCELLED, "")

    calls = {
        "Pull": grpc.unary_stream_rpc_method_handler(pull),
        "Push": grpc.stream_unary_rpc_method_handler(push),
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, calls)]
    )
    link = Link(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "token", None)
    server.start()
    try:
        with closing(sessions.Session(link)) as session:
            session.open(pb.PullRequest())
            over.wait(0.7)  # A slow gradient.
            assert session.read()[0].refused == "last words"
            with pytest.raises(grpc.RpcError) as ended:
                session.read()
        assert ended.value.code() is grpc.StatusCode.CANCELLED
        link.raise_if_lasting(ended.value)
    finally:
        over.set()
        server.stop(None)
