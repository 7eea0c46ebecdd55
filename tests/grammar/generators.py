"""Random schemas, values, regular expressions and grammars.

They draw on few keys, letters and numbers, so that their parts often interact.
"""

from collections.abc import Callable
from random import Random
from typing import Any

KEYS = ["a", "b", "ab", "c", "é"]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "aaaa", "1", "é", "😀", 'a"\\', "\t"]
NUMBERS = [0, 1, 2, 3, -1, -2, 5, 6, 10, 12, 100, 0.5, 1.5, -0.25, 0.1, 0.3, 2.0, 99.9]
PATTERNS = ["^a", "b$", "a", "^[ab]{1,2}$", "^(a|é)$", "^(ab)*$", "^[^a]*$", "[0-9]", "^[a-c]+$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(random: Random, depth: int = 2) -> Any:
    kind = random.randrange(7 if depth > 0 else 3)
    if kind < 3:
        scalars: list[list[Any]] = [[None, True, False], NUMBERS, STRINGS]
        return random.choice(scalars[kind])
    if kind < 5:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    keys = random.sample([*KEYS, "ba", "z"], random.randrange(4))
    return {key: random_value(random, depth - 1) for key in keys}


def random_schema(random: Random, depth: int = 3, inside: bool = False) -> Any:
    """`inside` an item or a member, a schema may refer to the root."""
    if random.random() < 0.08:
        return random.choice([True, True, False, {"$ref": "#"} if inside else {}])

    def same() -> Any:
        return random_schema(random, depth - 1, inside)

    def inner() -> Any:
        return random_schema(random, depth - 1, True)

    def count() -> int:
        return random.randrange(4)

    def keys() -> list[str]:
        return random.sample(KEYS, random.randint(1, 2))

    def one_of(choices: list[Any]) -> Callable[[], Any]:
        return lambda: random.choice(choices)

    def several(make: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: [make() for _ in range(random.randint(1, 3))]

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    groups: dict[str, dict[str, Callable[[], Any]]] = {
        "number": {name: one_of(NUMBERS) for name in bounds}
        | {"multipleOf": one_of([2, 3, 0.5, 0.1, 1.5, 10, 7])},
        "string": {"minLength": count, "maxLength": count, "pattern": one_of(PATTERNS)},
        "": {
            "type": lambda: random.sample(TYPES, random.randint(1, 3)),
            "const": lambda: random_value(random, 1),
            "enum": several(lambda: random_value(random, 1)),
        },
    }
    if depth > 0:
        groups["array"] = {
            "items": inner,
            "prefixItems": several(inner),
            "contains": inner,
            "unevaluatedItems": inner,
            "uniqueItems": lambda: random.random() < 0.3,
        } | dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], count)
        groups["object"] = {
            "properties": lambda: {key: inner() for key in keys()},
            "required": keys,
            "additionalProperties": lambda: random.random() < 0.5 and inner(),
            "unevaluatedProperties": lambda: random.random() < 0.5 and inner(),
            "patternProperties": lambda: {random.choice(PATTERNS): inner()},
            "propertyNames": lambda: random_schema(random, 0),
            "dependentRequired": lambda: {random.choice(KEYS): keys()},
            "dependentSchemas": lambda: {random.choice(KEYS): same()},
            "minProperties": count,
            "maxProperties": count,
        }

    kind = random.choice([*groups, *["object"] * depth])
    names = random.sample(sorted(groups[kind]), random.randint(1, 3) if kind else 1)
    schema = {name: groups[kind][name]() for name in names}
    if kind and random.random() < 0.6:
        schema["type"] = random.choice([kind, "integer"]) if kind == "number" else kind
    if depth > 1 and random.random() < 0.05:
        return {"type": "array", "items": random_schema(random, 0) or {}, "uniqueItems": True}
    if depth > 0 and random.random() < 0.5:
        combinator = random.choice(["allOf", "anyOf", "oneOf", "not", "if"])
        schema[combinator] = same() if combinator in ("not", "if") else several(same)()
        if combinator == "if":
            schema |= {name: same() for name in random.sample(["then", "else"], 1 + count() % 2)}
    return schema


def random_text(random: Random, letters: str) -> str:
    return "".join(random.choices(letters, k=random.randrange(6)))


def random_regex(random: Random, depth: int = 2) -> str:
    def part() -> str:
        if random.random() < 0.05:
            return random.choice("^$")
        atoms = ["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\W", r"[\w-]", r"\.", "[a-c😀]"]
        nested = depth > 0 and random.random() < 0.3
        atom = f"({random_regex(random, depth - 1)})" if nested else random.choice(atoms)
        # Python backtracks for ever on a loop inside a loop.
        loops = [] if nested and ("*" in atom or "+" in atom) else ["*", "+", "+?"]
        return atom + random.choice(["", "", "", "?", "{2}", "{0,2}", "{1,3}", *loops])

    branches = random.choice([1, 1, 2, 3])
    return "|".join("".join(part() for _ in range(random.randint(1, 3))) for _ in range(branches))


def random_grammar(random: Random) -> dict[str, list[list[str]]]:
    """The productions of each rule. A symbol of one letter is that letter."""
    rules = ["root", "one", "two"]
    return {
        rule: [
            random.choices([*rules, "a", "b", "a", "b"], k=random.randrange(4))
            for _ in range(random.randint(1, 3))
        ]
        for rule in rules
    }
