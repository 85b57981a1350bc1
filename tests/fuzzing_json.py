"""Edit stored JSON as a careless program might: one value at a time, anywhere in it."""

import copy

STRAYS = [None, True, 0, 1, -1, 7, 2**40, 2**70, 1.5, float("nan"), "", "x", "[]", [], [0], [[]], {}, {"x": 1}]


def paths_in(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from paths_in(item, (*path, key))


def edited(value, draw):
    """A copy with one value replaced, removed, repeated or nudged at random."""
    result = holder = copy.deepcopy(value)
    field = draw.choice(list(value))
    *parents, key = draw.choice(list(paths_in({field: value[field]})))
    for parent in parents:
        holder = holder[parent]
    old, choice = holder[key], draw.random()
    if choice < 0.1:
        del holder[key]
    elif choice < 0.4 and type(old) is int:
        holder[key] += draw.choice([-8, -1, 1, 8])
    elif choice < 0.4 and old and isinstance(old, str):
        at = draw.randrange(len(old))
        holder[key] = old[:at] + draw.choice(["", "A", "0", "9"]) + old[at + 1 :]
    elif choice < 0.4 and isinstance(old, list):
        holder[key] = draw.choice([old + old[:1], old[::-1]])
    else:
        holder[key] = draw.choice(STRAYS)
    return result
