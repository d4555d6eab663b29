"""Commands and flags are for ever: add to this table, and never take from it."""

import typer

from graphdsl.cli import app

SHARED = "--set --allow --op-library --verbose"
WRITING = "--set --allow --force --op-library --verbose"
CUT = "--input --output --signature"
FLAGS = {
    "init": "",
    "check": f"--device --for --strict --fix --format {SHARED}",
    "build": f"-o --out --device --for --freeze --weights --optimize {CUT} --manifest "
    f"--strip-defaults {WRITING}",
    "run": f"--feed --feeds --random --data --columns --keep --batch-size --fetch {CUT} "
    f"-o --out --json --check-numerics --stats --profile --trace "
    f"--device --xla --target --weights {WRITING}",
    "test": f"--device --weights {SHARED}",
    "train": f"--data -o --out --epochs --batch-size --columns --validate --metric "
    f"--weights --device {WRITING}",
    "export": f"-o --out --weights --device --version {CUT} --optimize --for {SHARED}",
    "serve": f"--name --host --port --device --weights {SHARED}",
    "import": "-o --out --input --output --signature --allow --force --op-library --verbose",
    "show": f"-o --out --all --json {SHARED}",
    "diff": SHARED,
    "ops": "--op-library --verbose",
    "schema": "-o --out --force --op-library --verbose",
    "lsp": "--device --for --set --allow --op-library --stdio",
    "doctor": "--json --timeout --verbose",
}


def test_the_commands_and_their_flags():
    commands = typer.main.get_group(app.make_app()).commands
    found = {
        name: " ".join(flag for item in command.params for flag in item.opts if flag[0] == "-")
        for name, command in commands.items()
    }
    assert found == FLAGS
