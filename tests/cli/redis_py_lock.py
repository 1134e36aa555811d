"""Tries redis-py's lock once, says `held` or `busy`, and keeps it until a line arrives."""

import sys

import redis


def main(url: str, key: str) -> None:
    lock = redis.Redis.from_url(url).lock(key, timeout=60)
    if not lock.acquire(blocking=False):
        print("busy")
        return
    print("held", flush=True)
    sys.stdin.readline()
    lock.release()


main(*sys.argv[1:])
