"""Fuzzes the reader of saved workloads, and the analysis of what it reads. Any error but an InputError is a fault.

python tests/fuzz/saved_workloads.py SECONDS
"""

import contextlib
import io
import itertools
import json
import random
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import solbound

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["", "x", "f32", "state", "batch", "\ud800", "a\0b", {"formula": "batch*prompt"}, {"formula": "1/0"}]
VALUES = [None, True, 0, 1, 2, -1, 7, 2**31, 2**62, 2**64, 0.5, [], {}, [0], *WORDS]
SMALL = {"model_type": "mistral", "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 20}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 8}


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def with_changed_value(text, draw):
    tree = json.loads(text)
    every = list(places(tree))
    (parent, key), (other, other_key) = draw.choice(every), draw.choice(every)
    match draw.randrange(4):
        case 0:
            del parent[key]
        case 1:
            parent[key] = json.loads(json.dumps(other[other_key]))
        case 2 if type(parent[key]) is int:
            parent[key] += draw.choice([-1, 1])
        case _:
            parent[key] = draw.choice(VALUES)
    return json.dumps(tree).encode()


def with_changed_bytes(content, draw):
    start = draw.randrange(len(content))
    return content[:start] + draw.randbytes(draw.randrange(4)) + content[start + draw.randrange(4) :]


def mutated(content, draw):
    """Most keep the archive whole, since its checksums would stop all the others."""
    if draw.random() < 0.15:
        return with_changed_bytes(content, draw)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = draw.choice([*members, *["workload.json"] * len(members)])
    is_json = members[name].startswith(b"{") and draw.random() < 0.9
    members[name] = (with_changed_value if is_json else with_changed_bytes)(members[name], draw)
    with zipfile.ZipFile(changed := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return changed.getvalue()


def try_mutation(content, draw, folder):
    """Whether it was accepted."""
    (path := folder / "mutated.solbound").write_bytes(mutated(content, draw))
    with contextlib.suppress(solbound.InputError):
        solbound.analyze(path, hw="t4", **draw.choice([{}, {}, {"batch": 3, "prompt": 5}, {"dtype": "fp16"}]))
        return True
    return False


def main(seconds):
    with tempfile.TemporaryDirectory() as name:
        folder, seeds = Path(name), []
        (folder / "config.json").write_text(json.dumps(SMALL))
        for target, settings in [(folder, {"prompt": 4, "generate": 9}), (EXAMPLES / "attention.loop", {})]:
            for resizable in (False, True):
                solbound.load(target, **settings).save(folder / "seed", resizable=resizable)
                seeds.append((folder / "seed").read_bytes())
        end, accepted = time.process_time() + seconds, 0
        for seed in itertools.takewhile(lambda _: time.process_time() < end, itertools.count()):
            try:
                accepted += try_mutation(seeds[seed % len(seeds)], random.Random(seed), folder)
            except Exception as error:
                error.add_note(f"with seed {seed}")
                raise
        print(f"{seed + 1:,} files, of which {accepted:,} were accepted")


if __name__ == "__main__":
    main(float(sys.argv[1]))
