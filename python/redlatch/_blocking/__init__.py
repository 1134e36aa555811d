"""The API for threads and greenlets. Most of it is generated from that for asyncio."""
