"""The recipes of the manual, with the real frameworks."""

import re
import signal
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from servers import Server, free_port, output_of, python, running, until

from redlatch import Client

PAGE = Path(__file__).parents[2] / "docs/python-recipes.md"


def recipe(heading: str) -> str:
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


SHOP = """
import time, redis

class shop:
    log = redis.Redis.from_url(URL)

    def charge(customer, fence):
        shop.log.rpush("charges", fence)
        time.sleep(0.02)
        shop.log.rpush("charges", fence)

    def write_report(day):
        shop.log.incr("reports")
"""


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_celery(server: Server, tmp_path: Path, pool: str) -> None:
    send = "for _ in range(4):\n    report.delay()\n    bill.delay(7)\n"
    ready = "from celery.signals import worker_ready\nworker_ready.connect(lambda **_: exec("
    source = f"URL = {server.url!r}\n{SHOP}{recipe('Celery')}{ready}{send!r}), weak=False)"
    (tmp_path / "tasks.py").write_text(source)
    command = ["-m", "celery", "--workdir", tmp_path, "-A", "tasks", "worker", "-P", pool, "-c3"]
    with running(sys.executable, "-I", *command, "--without-mingle") as worker:
        try:
            until(lambda: server.redis.llen("charges") == 8 and server.redis.get("reports"), 40)
        finally:
            worker.send_signal(signal.SIGTERM)
            worker.communicate(timeout=40)
    fences = [int(fence) for fence in server.redis.lrange("charges", 0, -1)]
    assert fences[::2] == fences[1::2] == sorted(set(fences))
    assert server.redis.get("reports") == b"1"


def test_django(server: Server) -> None:
    program = f"""
        from django.conf import settings
        backend = dict(BACKEND="django_redis.cache.RedisCache", LOCATION=URL, KEY_PREFIX="shop")
        settings.configure(CACHES=dict(default=backend))

        class shop:
            def refresh_prices():
                print(cache.lock("prices").acquire(blocking=False))

        exec({recipe("Django")!r})
        refresh_prices()
        with cache.lock("prices"):
            print(locks.mutex("prices").try_lock())
    """
    with python(server, program) as process:
        assert output_of(process) == ["False", "None"]


async def test_fastapi(server: Server, other: Client) -> None:
    shop = types.SimpleNamespace(charge=lambda it, _: other.mutex(f"customer:{it}").is_locked())
    module = {"URL": server.url, "shop": shop}
    exec(recipe("FastAPI"), module)  # noqa: S102
    transport = httpx.ASGITransport(module["app"])
    async with httpx.AsyncClient(transport=transport, base_url="http://shop") as web:
        assert (await web.post("/customers/7/charge")).json() is True
        with other.mutex("customer:7").lock(timeout=0):
            busy = await web.post("/customers/7/charge")
    assert (busy.status_code, busy.json()["lock"]) == (409, "customer:7")


def test_gunicorn_s_gevent_worker(server: Server, other: Client, tmp_path: Path) -> None:
    (tmp_path / "site_.py").write_text(f"""
import redlatch
client = redlatch.Client({server.url!r})

def app(request, respond):
    with client.mutex(request["PATH_INFO"]).lock():
        respond("200 OK", [])
        return []
""")
    address = f"127.0.0.1:{free_port()}"
    command = ["-m", "gunicorn", "--chdir", tmp_path, "-k", "gevent", "--preload", "-b", address]
    web = httpx.Client(transport=httpx.HTTPTransport(retries=7), timeout=30)
    with (
        running(sys.executable, "-I", *command, "--no-control-socket", "site_:app") as process,
        ThreadPoolExecutor() as pool,
        web,
    ):
        try:
            with other.mutex("/busy").lock():
                waiting = pool.submit(web.get, f"http://{address}/busy")
                until(lambda: other.inspect("/busy").waiters)
                assert web.get(f"http://{address}/free").is_success and not waiting.done()
            assert waiting.result().is_success
        finally:
            process.send_signal(signal.SIGQUIT)
            process.communicate(timeout=40)
