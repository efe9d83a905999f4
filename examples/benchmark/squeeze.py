"""Compresses some megabytes of made-up text with zlib, at the level that ZLIB_LEVEL gives: squeeze.py MEGABYTES"""

import os
import random
import sys
import time
import zlib

text = bytes(random.Random(0).choices(b"acgt", k=100_000)) * 10 * int(sys.argv[1])
began = time.perf_counter()
packed = zlib.compress(text, int(os.environ.get("ZLIB_LEVEL", "1")))
print(f"speed: {len(text) / 1e6 / (time.perf_counter() - began):.2f} MB/s")
print(f"ratio: {len(text) / len(packed):.3f}")
