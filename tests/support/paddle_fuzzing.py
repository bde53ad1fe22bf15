"""Exports damaged copies of Paddle models under a memory cap. Each must convert, or fail clearly and soon.

python tests/support/paddle_fuzzing.py COUNT GRAPH_FILE...
"""

import faulthandler
import random
import re
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ortops import OrtopsError
from ortops.exporters.paddle import export
from ortops.paddle_format.schema import ProgramDesc

MEMORY_CAP, SECONDS_EACH = 2 * 2**30, 60
HOSTILE = [0, 1, -1, 2, 3, -7, 64, 65536, 2**31 - 1, -(2**31)]


def truncated(content, rng):
    return content[: rng.randrange(len(content))]


def flipped(content, rng):
    damaged = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        damaged[rng.randrange(min(len(content), rng.choice([40, len(content)])))] = rng.randrange(256)
    return bytes(damaged)


def spliced(content, rng):
    start, source = rng.randrange(len(content)), rng.randrange(len(content))
    return (
        content[:start] + content[source : source + rng.randrange(64)] + content[start + rng.randrange(64) :]
    )


def edited_json(content, rng):
    """Stays valid JSON, so that the damage reaches the translations."""
    token = rng.choice(list(re.finditer(rb'(?<=[:\[, ])(-?[\d.]+|true|false|"1\.\w+")(?=[,\]}])', content)))
    others = [b"1e308", b"0.5", b"9" * 19, b"null", b"[]", b'"x"', *re.findall(rb'"1\.\w+"', content)[-40::8]]
    replacement = rng.choice([str(number).encode() for number in HOSTILE] * 2 + others)
    return content[: token.start()] + replacement + content[token.end() :]


def edited_protobuf(content, rng):
    program = ProgramDesc.FromString(content)
    block = rng.choice(program.blocks)
    op, number = rng.choice(block.ops), rng.choice(HOSTILE)
    match rng.randrange(6):
        case 0:
            op.type = rng.choice(block.ops).type
        case 1 if op.inputs and block.vars:
            rng.choice(op.inputs).variables[:] = [rng.choice(block.vars).name] * rng.randrange(3)
        case 2 if block.vars:
            rng.choice(block.vars).type.dense.tensor.dims[:1] = [number] * rng.randrange(3)
        case _ if attributes := [each for each in op.attrs if not each.name.startswith("op_")]:
            attribute = rng.choice(attributes)
            attribute.int = attribute.long = attribute.float = attribute.block = number
            attribute.ints[:1] = attribute.longs[:1] = [number] * rng.randrange(3)
    return program.SerializeToString()


def fuzz(graph, count, folder):
    files = {
        path.suffix: path.read_bytes() for path in (graph, graph.with_suffix(".pdiparams")) if path.exists()
    }
    edited = edited_json if graph.suffix == ".json" else edited_protobuf
    for seed in range(count):
        rng = random.Random(f"{graph.name} {seed}")
        damage = rng.choice([truncated, flipped, spliced, *[edited] * 5])
        victim = graph.suffix if damage is edited else rng.choice(list(files))
        for suffix, content in files.items():
            (folder / f"model{suffix}").write_bytes(damage(content, rng) if suffix == victim else content)
        print(graph, seed, damage.__name__, file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        try:
            export(folder)
            yield "converted"
        except OrtopsError as error:
            assert "MemoryError" not in str(error), error
            yield "refused"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    outcomes = Counter()
    for path in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            outcomes.update(fuzz(Path(path), int(sys.argv[1]), Path(scratch)))
    print(outcomes["converted"], outcomes["refused"])
