"""Gives a loop two versions. It starts instrumented, and goes on as written once that has stopped paying.

for x in items:   ->   for x in H.loop3.iterate(items, …):
    body                   instrumented body
                       else:
                           if H.gave_up():
                               grid = H.real(grid)    (for each private variable that the loop names)
                               for x in H.rest():
                                   body
"""

import ast
from collections.abc import Callable, Container
from typing import Any

from gpuloom._script.loops.candidates import makes_iterator
from gpuloom._script.syntax import LOAD, at, changed, first_line, guard, hook, hook_attribute, rebinding, walk


def versioned_loop(
    loop: ast.For | ast.While,
    instrumented: Any,
    site: str,
    private: Container[str],
    announcement: list[ast.stmt],
) -> ast.stmt:
    """Join a loop as written with its instrumented copy. `announcement` says that its line is running."""
    place, name = first_line(loop), getattr(loop, "hot_site", None)
    hot = name and hook_attribute(place, name)
    if isinstance(loop, ast.For):
        named = [loop.target, *loop.body, *loop.orelse]
        items = hook(loop.iter, f"{site}.iterate", instrumented.iter, hot, makes_iterator(loop))
        instrumented = changed(instrumented, iter=items)
        loop = changed(loop, iter=hook(loop.iter, "rest"), is_handed_over=True)
    else:
        named = [loop]
        test = at(
            loop.test, ast.BoolOp, ast.And(), [hook(loop.test, f"{site}.goes_on", hot), instrumented.test]
        )
        instrumented = changed(instrumented, test=test)
    names = {node.id: None for node in walk(*named) if type(node) is ast.Name}
    as_written = [*announcement, *(_made_real(place, name) for name in names if name in private), loop]
    # The loop's line is announced again after each iteration, so that it gets the time of fetching items.
    body = [*instrumented.body, *announcement]
    choice = at(place, ast.If, hook(place, "gave_up"), as_written, instrumented.orelse)
    return changed(instrumented, body=body, orelse=[choice], hot_site=None)  # type: ignore[no-any-return]


def _made_real(place: ast.AST, name: str) -> ast.stmt:
    """Return the statement that gives a variable its real array, if the variable is bound."""
    unbound = at(
        place, ast.ExceptHandler, at(place, ast.Name, "NameError", LOAD), None, [at(place, ast.Pass)]
    )
    return at(place, ast.Try, [rebinding(place, name, "real")], [unbound], [], [])


def versioned_comprehension(
    node: Any, first: ast.expr, real: Callable[[ast.expr], ast.expr], site: str
) -> ast.expr:
    """Return a comprehension whose element chooses a version for each item. Its conditions stay as written.

    `first` is its instrumented first iterable, and `real` instruments an expression for a real result.
    """
    field = "value" if isinstance(node, ast.DictComp) else "elt"
    element = getattr(node, field)
    computes = any(isinstance(part, ast.BinOp | ast.Call | ast.Compare) for part in walk(element))
    # Unless it is this simple, other code can run between two elements.
    is_simple = len(node.generators) == 1 and not node.generators[0].ifs and type(node) is ast.ListComp
    is_simple &= computes
    source = hook(node.generators[0].iter, f"{site}.comprehend", first, is_simple)
    generators = [changed(node.generators[0], iter=source), *node.generators[1:]]
    if computes:
        instrumented = hook(element, f"{site}.produced", real(element))
        element = at(element, ast.IfExp, guard(element, site, "produces"), instrumented, element)
    return changed(node, generators=generators, **{field: element})  # type: ignore[no-any-return]
