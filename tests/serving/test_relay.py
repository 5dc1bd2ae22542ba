"""The relay between real sockets."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest
import uvloop

from defectfarm.web.relay import Backend, Relay
from tests.helpers import free_port

SECRET = b"0123456789abcdef"


@asynccontextmanager
async def relaying(patience=60):
    relay = Relay(patience)
    async with await asyncio.get_running_loop().create_server(
        relay.accept, "127.0.0.1", 0
    ) as front:
        yield relay, lambda: asyncio.open_connection(*front.sockets[0].getsockname())
        await relay.finish()


async def echoing(greeting=b""):
    async def echo(reader, writer):
        assert await reader.readexactly(len(SECRET)) == SECRET
        writer.write(greeting)
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
        writer.close()

    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    return Backend(*server.sockets[0].getsockname(), SECRET)


def test_a_client_waits_for_a_live_backend_and_one_that_does_not_read_is_slowed():
    async def check():
        async with relaying() as (relay, connect):
            relay.offer(Backend("127.0.0.1", free_port(), SECRET))
            reader, writer = await connect()
            writer.write(sent := os.urandom(2**26))
            await asyncio.sleep(0.2)
            relay.offer(await echoing())
            await asyncio.sleep(0.5)
            assert writer.transport.get_write_buffer_size() > 0
            assert await reader.readexactly(len(sent)) == sent
            writer.close()

    uvloop.run(check())


def test_connections_are_spread_and_a_silent_backend_loses_its_own():
    async def check():
        async with relaying() as (relay, connect):
            for name in (b"a", b"b"):
                relay.offer(await echoing(name))
            clients = [await connect() for _ in range(4)]
            assert sorted([await reader.read(1) for reader, _ in clients]) == [
                b"a",
                b"a",
                b"b",
                b"b",
            ]
            relay.forget(silent_seconds=-1)
            for reader, writer in clients:
                assert await reader.read() == b""
                writer.close()

    uvloop.run(check())


def test_with_no_backend_a_client_gets_503():
    async def check():
        async with relaying(patience=0.1) as (_, connect):
            reader, writer = await connect()
            assert (await reader.read()).startswith(b"HTTP/1.1 503")
            writer.close()

    uvloop.run(check())


@pytest.mark.parametrize(("is_replaced", "answer"), [(True, b"hello"), (False, b"HTTP/")])
def test_a_waiting_client_goes_to_the_next_relay_or_is_refused(is_replaced, answer):
    async def check():
        loop, old, new, port = asyncio.get_running_loop(), Relay(60), Relay(60), free_port()
        front = await loop.create_server(old.accept, "127.0.0.1", port)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.sleep(0.1)
        front.close()
        if is_replaced:
            new.offer(await echoing(b"hello"))
            await loop.create_server(new.accept, "127.0.0.1", port)
        finishing = asyncio.create_task(old.finish())
        assert await reader.readexactly(5) == answer
        writer.close()
        await finishing

    uvloop.run(check())
