"""Cutting a failing program down to the few lines that matter."""

import ast
import re

from tests.hunt.judge import judge
from tests.hunt.programs import NAME, RUNS, eager_scope, execute


def shrink(program, verdict, judge=judge):
    """A shorter program with the same kind of verdict on the same runtime."""
    lines = dict(line.split(" = ", 1) for line in program.splitlines())
    while True:
        candidates = (_needed(candidate) for candidate in _simpler(lines))
        smaller = (candidate for candidate in candidates if _cost(candidate) < _cost(lines))
        found = next((candidate for candidate in smaller if judge(_text(candidate))[:2] == verdict[:2]), None)
        if not found:
            return _text(lines)
        lines = found


def _simpler(lines):
    names = list(lines)[:-1]
    for name in names:
        yield {**lines, "outputs": f"[{name}]"}
    scopes = [execute(_text(lines), eager_scope(run)) for run in RUNS]
    for name in reversed(names):
        shapes = tuple(tuple(scope[name].shape) for scope in scopes)
        yield {**lines, name: f"feed(0, {shapes}, {scopes[0][name].dtype.name!r})"}
        for operand in NAME.findall(lines[name]):
            if operand in lines:
                yield {key: re.sub(rf"\b{name}\b", operand, text) for key, text in lines.items()}
    for name in names:
        yield from ({**lines, name: text} for text in _simpler_regions(lines[name]))
        yield {**lines, name: re.sub(r"feed\((\d+), \((\(.*?\)), \(.*?\)\)", r"feed(\1, (\2, \2)", lines[name])}


def _simpler_regions(expression):
    """Drop one assignment inside a branch or a loop body, and let an operand of it stand in."""
    for node in ast.walk(ast.parse(expression)):
        if isinstance(node, ast.NamedExpr):
            rest = expression.replace(f"({ast.get_source_segment(expression, node)}), ", "")
            for operand in dict.fromkeys(NAME.findall(ast.unparse(node.value)) or [node.target.id]):
                yield re.sub(rf"\b{node.target.id}\b", operand, rest)


def _needed(lines):
    needed = {"outputs"}
    for name in reversed(lines):
        if name in needed:
            needed.update(NAME.findall(lines[name]))
    return {name: text for name, text in lines.items() if name in needed}


def _cost(lines):
    feeds = [text for text in lines.values() if text.startswith("feed(")]
    resized = sum(len(set(eval(text, {"feed": lambda seed, shapes, kind: shapes}))) for text in feeds)
    return len(lines) - len(feeds), len(lines), resized, _text(lines).count(":="), lines["outputs"].count(",")


def _text(lines):
    return "\n".join(f"{name} = {text}" for name, text in lines.items())
