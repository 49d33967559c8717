"""The command line's commands and options. Users' scripts rely on their spelling."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

PROGRAM = "iree-fusion"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip() not in ("", "none")]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if _count(text) == 0:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _add_plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], type=Path, metavar="FILE.py", help="load your own rules"
    )


def _add_compiling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("compiling", "Any other flag goes to iree-compile, and wins over ours.")
    group.add_argument("--target", help="cpu (default), cpu:NAME, vulkan, vulkan:ARCH, rocm:ARCH or cuda:ARCH")
    group.add_argument("--device", help="to compile for and run on, as `devices` lists it; by default the target's")
    group.add_argument(
        "--script", type=Path, metavar="FILE", help="a transform script in place of the target's default"
    )
    group.add_argument(
        "--rules", type=_names, metavar="A,B", help="just these rules, in order, whatever they cost; or none"
    )
    group.add_argument(
        "--disable", type=_names, action="extend", default=[], metavar="A,B", help="leave these rules out"
    )
    group.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="AXIS=N|LOW..HIGH",
        help="pin a dynamic size, or give its usual range; AXIS is an ONNX name or INPUT:AXIS, as in 0:1",
    )
    group.add_argument(
        "--cache-in-place", action="store_true", help="a language model appends to its inputs of keys and values"
    )
    group.add_argument("--cache-in-f16", action="store_true", help="the same, and those inputs are f16 in place of f32")
    group.add_argument("--prefer-size", action="store_true", help="store no weights in a larger form that runs faster")
    group.add_argument(
        "--precision", choices=("f32", "bf16"), help="with bf16, products round their operands where that is faster"
    )
    group.add_argument("--max-rewrites", type=_count, metavar="N", help="stop rewriting after N rewrites")
    group.add_argument("--no-cache", action="store_true", help="neither use nor keep a stored compilation")
    group.add_argument("--no-fallback", action="store_true", help="fail instead of retrying with less rewriting")
    group.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="how long IREE may take on rewritten IR before it counts as hung",
    )
    group.add_argument(
        "--report", type=Path, metavar="FILE", help="write the decisions, IREE's flags and the dispatch count as JSON"
    )
    _add_plugins(parser)


def _add_running(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--function", help="needed when there are several and none is called main")
    group.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]VALUE",
        help="2x3xf32=1,2,3,4,5,6 or @FILE.npy; seeded if absent",
    )
    group.add_argument(
        "--expected_output", action="append", default=[], metavar="VALUE", help="fail unless the results match"
    )
    group.add_argument(
        "--parameters", action="append", default=[], metavar="[SCOPE=]FILE", help="an .irpa or .safetensors archive"
    )
    group.add_argument("--threads", type=_positive, metavar="N", help="CPU threads")
    group.add_argument("--seed", type=_count, default=0, help="for generated inputs")
    group.add_argument(
        "--dims",
        type=lambda text: list(map(_count, text.split(","))),
        default=[],
        metavar="N,M",
        help="sizes of the generated inputs' dynamic axes, in order",
    )


def _parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog=PROGRAM, description="A graph optimizer for IREE.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, *, model: str | None = "MODEL") -> argparse.ArgumentParser:
        usage = f"{PROGRAM} {name} {model} [options]" if model else None
        own = commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)
        own.set_defaults(handler=(module, f"{name}_command"), takes_model=model is not None)
        if model:
            _add_compiling(own)
        return own

    command("compile", "compiling", "optimize a model and compile it to a .vmfb").add_argument(
        "-o", dest="output", metavar="OUT", help="by default MODEL.vmfb; - for stdout"
    )
    command("opt", "compiling", "print the rewritten IR").add_argument("-o", dest="output", metavar="OUT", default="-")
    run = command("run", "running", "run a model or a .vmfb and print its results")
    run.add_argument(
        "--output", action="append", default=[], metavar="[NAME=]@FILE.npy", help="save a result; one for each"
    )
    _add_running(run)
    verify = command("verify", "checking", "compare with stock IREE and ONNX Runtime, and find the rewrite at fault")
    verify.add_argument("--tolerance", type=float, help="the error allowed, relative to a result's largest value")
    verify.add_argument("--reproducer", type=Path, metavar="FILE", help="by default MODEL.reproducer.mlir")
    _add_running(verify)

    explain = command(
        "explain", "explaining", "say where the time of a model or a .vmfb goes, and what would change it"
    )
    explain.add_argument("--html", metavar="FILE", help="also write a page with the graphs; by default MODEL.html")
    explain.add_argument("--kernels", action="store_true", help="print each kernel, its schedule and its loops instead")
    explain.add_argument("--all", action="store_true", help="list every kernel and every kind of boundary")
    explain.add_argument("--profile", action="store_true", help="run it, and give measured times in place of estimates")
    _add_running(explain)

    bench = command(
        "bench", "measuring", "time ours beside stock IREE, or time a .vmfb or a bundle", model="MODEL|BUNDLE"
    )
    bench.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="FLAGS|SCRIPT",
        help="also time stock IREE with these flags, or ours with this script",
    )
    bench.add_argument("--seconds", type=float, default=1, help="for each contender")
    bench.add_argument("--profile", action="store_true", help="give the time of each dispatch")
    bench.add_argument("--json", metavar="FILE", help="write JSON; by default to stdout, in place of the table")
    bench.add_argument("--export", type=Path, metavar="DIR", help="add the model to a bundle instead of timing it")
    _add_running(bench)

    tune = command("tune", "checking", "search by measuring, and write the best script")
    tune.add_argument("-o", dest="output", metavar="OUT", help="by default MODEL.tuned.mlir")
    tune.add_argument("--budget", type=float, default=300, metavar="SECONDS")
    _add_running(tune)

    command("devices", "measuring", "list the devices, and the target for each", model=None)
    command("paths", "compiling", "print the folder of the CMake package or of the scripts", model=None).add_argument(
        "kind", choices=["cmake", "transforms"]
    )
    _add_plugins(command("rules", "compiling", "list the rules", model=None))
    return parser, commands.choices


def _expanded(argv: Sequence[str]) -> list[str]:
    """With the lines of each `--flagfile`, as IREE's runtime tools read them."""
    words: list[str] = []
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word.startswith("--flagfile="):
            lines = map(
                str.strip,
                Path(word.partition("=")[2]).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines(),
            )
            words += [line for line in lines if line and not line.startswith(("#", "//"))]
        elif word in ("--html", "--json") and Path(following).suffix != f".{word[2:]}":
            words.append(f"{word}=")  # Their file is optional, so the next word may be the model.
        else:
            words.append(word)
    return words


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """What is not ours ends up in `flags`, less the model."""
    parser, commands = _parser()
    arguments, rest = parser.parse_known_args(_expanded(argv))
    command = commands[arguments.command]
    if not arguments.takes_model:
        if rest:
            command.error(f"unrecognized arguments: {' '.join(rest)}")
        return arguments
    words = [at for at, word in enumerate(rest) if word == "-" or not word.startswith("-")]
    # A word after a bare flag may be that flag's value.
    certain = [at for at in words if at == 0 or at - 1 in words or "=" in rest[at - 1]]
    if len(certain) > 1:
        command.error(f"give one model, not {' and '.join(rest[at] for at in certain)}")
    if not words:
        command.error("give a model, or - for standard input")
    arguments.model = rest.pop((certain or [at for at in words if Path(rest[at]).exists()] or words)[-1])
    arguments.flags = rest
    arguments.flag_files = [Path(word.partition("=")[2]) for word in argv if word.startswith("--flagfile=")]
    return arguments
