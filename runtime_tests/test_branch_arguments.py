"""Loops on the host that hand numbers of several widths on to each other, for `widen_branch_arguments`."""

import random

import pytest

from tests.support import Compiled, Stock

LOOPS, TURNS = 40, 3
CASTS = {
    **{("i32", "i64"): "extsi", ("i64", "i32"): "trunci", ("i32", "f32"): "sitofp", ("f32", "i32"): "fptosi"},
    **{("i64", "f32"): None, ("f32", "i64"): None},
}


def loop(number):
    """Its text, its arguments and its results. Each value comes from another: cast to its type, or else doubled."""
    draw = random.Random(number)
    types = [draw.choice(["i32", "i64", "i32", "i64", "f32"]) for _ in range(draw.randint(3, 6))]
    sources = [draw.choice([n for n, other in enumerate(types) if CASTS.get((other, own), True)]) for own in types]
    steps = [
        f"arith.add{own[0]} %x{n}, %x{n} : {own}"
        if types[n] == own
        else f"arith.{CASTS[types[n], own]} %x{n} : {types[n]} to {own}"
        for n, own in zip(sources, types, strict=True)
    ]

    def listed(form):
        return ", ".join(form.format(n=n, type=own) for n, own in enumerate(types))

    text = f"""func.func @loop{number}(%turns: i32, {listed("%a{n}: {type}")}) -> ({listed("{type}")}) {{
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %r:{len(types)} = scf.for %i = %zero to %turns step %one iter_args({listed("%x{n} = %a{n}")})
          -> ({listed("{type}")}) : i32 {{
        {" ".join(f"%y{n} = {step}" for n, step in enumerate(steps))}
        scf.yield {listed("%y{n}")} : {listed("{type}")}
      }}
      return {listed("%r#{n}")} : {listed("{type}")}
    }}
    """
    values = arguments = [-3 - n for n in range(len(types))]
    for _ in range(TURNS):
        values = [values[n] * (1 + (types[n] == own)) for n, own in zip(sources, types, strict=True)]
    return text, arguments, values


def wrong_loops(compile_, flags=()):
    loops = list(map(loop, range(LOOPS)))
    program = compile_("".join(text for text, _, _ in loops), flags=flags).load()
    results = [list(program.function(f"loop{n}")(TURNS, *arguments)) for n, (_, arguments, _) in enumerate(loops)]
    return [n for n, (_, _, expected) in enumerate(loops) if results[n] != expected]


def test_iree_gets_some_wrong():
    assert wrong_loops(Stock)


@pytest.mark.parametrize("flags", [[], ["--verify=true"]], ids=["in the worker", "through a file"])
def test_we_get_all_right(flags):
    assert wrong_loops(Compiled, flags) == []
