"""Follows every page of the docs as a reader would, in a scratch folder.

- A block that opens with a comment naming a file is saved as that file. A spec saved so must be
  clean and pass its tests, unless a console block uses it. Any other piece of a spec must load.
- Other Python blocks run.
- Each line of an `sh` block runs, and must succeed.
- Each `$` line of a console block runs, and must print what stands under it, where `...` is
  anything. Its exit status must be 1 if that shows an error or a failure, and otherwise 0.
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import typer

import graphdsl
from graphdsl import pipeline
from graphdsl.cli import app
from tests.support import ROOT, SPECS

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted((ROOT / "examples").glob("*/README.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FAILURE = re.compile(r"error\[|^FAIL |^\d+ differences?$", re.MULTILINE)
COMMAND = rf"graphdsl (?:{'|'.join(app.COMMANDS)}|--[\w-]+)\b"

# Commands and Python blocks that match one of these are parsed, and never run.
SKIPPED = {
    r"^(pip|make) ": "installs packages, or runs these tests",
    r"^(docker|tensorflow_model_server) ": "needs the real server",
    r"^graphdsl --(install|show)-completion": "needs the user's shell, or changes its settings",
    r"^python -m tests\.": "takes minutes; tests/rules makes a short run of it",
    r"://(?!127\.0\.0\.1:)|--target|target=": "names another host, or a worker",
    r"tf\.distribute": "starts a worker, which listens on every interface",
}
# A program that is neither here nor skipped fails the test, so that nothing new runs unseen.
PROGRAMS = ("graphdsl", "cd", "curl", "hf", "kill", "python", "sed")


def for_each_page(test):
    return pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))(test)


def is_skipped(text):
    return any(re.search(pattern, text) for pattern in SKIPPED)


def commands_in(language, text):
    """Returns (command, expected output) pairs. An `sh` block shows no output."""
    if language == "console":
        before, *steps = re.split(r"^\$ ", text, flags=re.MULTILINE)
        assert not before, f"output with no command: {before}"
        return [step.partition("\n")[::2] for step in steps]
    lines = text.replace("\\\n", " ").splitlines() if language == "sh" else ()
    lines = [line for line in lines if shlex.split(line, comments=True)]
    return [(command, None) for line in lines for command in line.split(" && ")]


def parse(arguments):
    """Returns a command's options, as the real command line reads them. Nothing runs."""
    group = typer.main.get_command(app.make_app())
    try:
        if arguments[0] in group.commands:
            return group.commands[arguments[0]].make_context(arguments[0], arguments[1:]).params
        # make_context would act on a flag such as --install-completion.
        options, rest, _ = group.make_parser(group.context_class(group)).parse_args(arguments[:])
    except Exception as error:  # typer keeps its classes of usage errors private
        raise AssertionError(f"wrong usage: {shlex.join(arguments)}: {error}") from error
    assert not rest, f"wrong usage: {shlex.join(arguments)}"
    return options


class Shell:
    """Runs a page's commands one by one. `graphdsl` runs in this process, unless it serves."""

    def __init__(self, cleanup):
        self._cleanup, self._server, self._urls = cleanup, None, {}

    def follow(self, command, expected):
        program, *arguments = shlex.split(command.removesuffix("&"), comments=True)
        options = parse(arguments) if program == "graphdsl" else {}
        if is_skipped(command):
            return
        assert program in PROGRAMS, f"neither run nor skipped: {command}"
        status, found = self._run(command, program, arguments, options)
        if "error[cannot-draw]" in found and not shutil.which("dot"):
            pytest.skip("Graphviz is not installed")
        fails = bool(FAILURE.search(expected or ""))
        assert status == int(fails), f"wrong exit status {status}: {command}\n{found}"
        if expected is not None:
            pattern = ".*".join(map(re.escape, expected.strip().split("...")))
            matches = re.fullmatch(pattern, found.strip(), re.DOTALL)
            assert matches, f"wrong output: {command}\n{found}"

    def _run(self, command, program, arguments, options):
        if program == "cd":
            os.chdir(*arguments)
            return 0, ""
        if program == "kill":
            assert arguments == ["$!"]
            self._server.terminate()
            return self._server.wait(60), ""
        if program == "curl":
            return self._call_server(arguments)
        if program == "hf":
            status, log = self._spawn(["bash", "-c", f"timeout 100 {command}"])
            if status:
                pytest.skip(f"the model cannot be downloaded: {log.strip()[-200:]}")
            return 0, ""
        if program == "graphdsl" and arguments[0] == "serve":
            return self._start_server(arguments, options)
        if program == "graphdsl":
            with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
                return app.run(arguments), printed.getvalue()
        return self._spawn(["bash", "-o", "pipefail", "-c", command])

    def _start_server(self, arguments, options):
        """Starts it on a free port, which then stands in for the page's."""
        assert options["host"] == "127.0.0.1"
        command = [sys.executable, "-m", "graphdsl", *arguments, "--port", "0"]
        self._server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self._cleanup.enter_context(self._server)
        self._cleanup.callback(self._server.terminate)
        log = ""
        for line in self._server.stderr:
            if url := re.match(r"serving .* at (http://127\.0\.0\.1:\d+/)", line):
                self._urls = {f"http://127.0.0.1:{options['port']}/": url[1]}
                return 0, ""
            log += line
        return self._server.wait(), log

    def _call_server(self, arguments):
        if not shutil.which("curl"):
            pytest.skip("curl is not installed")
        *flags, url = arguments
        urls = [url.replace(old, new) for old, new in self._urls.items() if url.startswith(old)]
        assert urls, f"the page has started no server at {url}"
        return self._spawn(["curl", "--fail", "--noproxy", "*", *flags, *urls])

    def _spawn(self, command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PATH": path},
            timeout=120,
        )
        return done.returncode, done.stdout


def follow_yaml(text, name, is_used_below):
    if re.match(r"(repos|steps):", text):  # the settings of another tool
        for command in re.findall(r"run: graphdsl (.*)", text):
            parse(shlex.split(command))
    elif not name:
        Path("piece.yaml").write_text(text)
        if "yaml-language-server" not in text:  # that one is shown half typed
            graphdsl.load("piece.yaml")
    elif not is_used_below:
        assert graphdsl.check(name) == []
        assert app.run(["test", name]) == 0


def follow(text):
    """Follows a page in the current folder."""
    blocks, names, followed = BLOCK.findall(text), {"__name__": "__main__"}, set()
    consoles = "".join(block for language, block in blocks if language == "console")
    with ExitStack() as cleanup:
        shell = Shell(cleanup)
        for language, block in blocks:
            file = re.match(r"# (\w+\.(?:yaml|py))\n", block)
            if name := file and file[1]:
                Path(name).write_text(block)
            if language == "yaml":
                follow_yaml(block, name, f" {name}" in consoles)
            elif language == "python":
                code = compile(block, "<docs>", "exec")
                if not name and not is_skipped(block):
                    exec(code, names)
            for command, expected in commands_in(language, block):
                shell.follow(command, expected)
                followed.add(command)
    # Counted without the fences, so that a block of another kind cannot hide a command.
    for line in re.findall(rf"(?m)^ *(?:\$ |(?={COMMAND}))(.*?)\\?$", text):
        for command in line.split(" && "):
            assert any(c.startswith(command) for c in followed), f"not followed: {command}"


def pooling_model(kernel, padding="VALID", **more_nodes):
    window = [1, 2, 2, 1]
    return graphdsl.Spec(
        inputs={"images": "float32[batch, 16, 16, 1]"},
        constants={"dense/kernel": kernel.astype("float32")},
        nodes={
            "pool": graphdsl.ops.MaxPool(
                input="images", ksize=window, strides=window, padding=padding
            ),
            "flat": graphdsl.ops.Reshape(tensor="pool", shape=[-1, 64]),
            "logits": graphdsl.ops.MatMul(a="flat", b="dense/kernel"),
            **more_nodes,
        },
    )


def make_frozen(name):
    graphdsl.build(pooling_model(np.full((64, 10), 0.5))).save(name)


def make_edited(name):
    kernel = np.full((64, 10), 0.5)
    kernel[3, 1:3] = 0.75, 0.625
    spec = pooling_model(kernel, "SAME", probs=graphdsl.ops.Softmax(logits="logits"))
    Path(name).write_text(graphdsl.dump(spec))


def make_gpu_graph(name):
    spec = graphdsl.Spec(
        inputs={"x": "float32[batch, time, 3]"},
        nodes={"rnn": {"use": "std.rnn", "x": "x", "units": 2}},
        outputs={"logits": "rnn.last"},
    )
    graphdsl.build(spec, device="gpu", freeze=True, allow="untrained-weights").save(name)


def make_digits_weights(name):
    variables = pipeline.analyze(SPECS / "digits_cnn.yaml").model.variables
    np.savez(name, **{key: np.ones(v.dims) for key, v in variables.items() if v.dims})


def make_photo(name):
    image = np.full((8, 8, 3), 200, np.uint8)
    spec = graphdsl.Spec(nodes={"jpeg": graphdsl.ops.EncodeJpeg(image=image)})
    Path(name).write_bytes(graphdsl.build(spec).run({})["jpeg"].item())


# The files that a page expects its reader to have.
GIVEN = {
    "docs/devices.md": {"trained_on_a_gpu.pb": make_gpu_graph},
    "docs/import.md": {"frozen.pb": make_frozen},
    "docs/inspect.md": {"frozen.pb": make_frozen, "edited.yaml": make_edited},
    "docs/serving.md": {"frozen.pb": make_frozen, "weights.npz": make_digits_weights},
    "examples/classify_jpeg/README.md": {"examples/classify_jpeg/photo.jpg": make_photo},
}


@for_each_page
def test_the_examples_work(page, tmp_path):
    for folder in ("specs", "examples"):
        built = shutil.ignore_patterns("*.pb", "served", "minilm", "*.safetensors")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=built)
    with chdir(tmp_path):
        for name, make in GIVEN.get(page.relative_to(ROOT).as_posix(), {}).items():
            make(name)
        follow(page.read_text())


@pytest.mark.parametrize(
    ("language", "block", "complaint"),
    [
        ("sh", "graphdsl ops Relu --wrong", "wrong usage"),
        ("sh", "graphdsl run a.yaml --target grpc://a.example:1 --wrong", "wrong usage"),
        ("sh", "graphdsl --show-completion --wrong", "wrong usage"),
        ("yaml", "steps:\n  - run: graphdsl check a.yaml --format wrong", "wrong usage"),
        ("sh", "graphdsl init a && graphdsl build absent.yaml", "wrong exit status 1"),
        ("sh", "graphdsl serve absent", "wrong exit status 1"),
        ("console", "$ graphdsl check absent.yaml\n...", "wrong exit status 1"),
        ("console", "$ python -c 'print(\"error[x]\")'\nerror[x]", "wrong exit status 0"),
        ("console", "$ python -c 'exit(3)'", "wrong exit status 3"),
        ("console", "$ graphdsl ops Relu\n...\n$ graphdsl ops Relu\nTanh...", "wrong output"),
        ("console", "graphdsl ops Relu", "output with no command"),
        ("", "graphdsl ops Relu", "not followed"),
        ("sh", "true", "neither run nor skipped"),
        ("sh", "curl http://127.0.0.1:8501/v1/models/a", "started no server"),
    ],
)
def test_a_wrong_page_fails(language, block, complaint, tmp_path):
    with chdir(tmp_path), pytest.raises(AssertionError, match=complaint):
        follow(f"```{language}\n{block}\n```\n")


def test_each_reason_to_skip_is_needed():
    blocks = [block for page in PAGES for block in BLOCK.findall(page.read_text())]
    texts = [command for block in blocks for command, _ in commands_in(*block)]
    texts += [text for language, text in blocks if language == "python"]
    assert [p for p in SKIPPED if not any(re.search(p, text) for text in texts)] == []


@for_each_page
def test_flags_and_paths_in_the_text_exist(page):
    group = typer.main.get_command(app.make_app())
    flags = {
        name: {
            "--help",
            *(flag for param in command.params for flag in param.opts + param.secondary_opts),
        }
        for name, command in {"": group, **group.commands}.items()
    }
    for span in re.findall(r"`([^`]+)`", BLOCK.sub("", page.read_text())):
        first = span.removeprefix("graphdsl ").partition(" ")[0]
        if first in flags or first.startswith("--"):
            known = flags.get(first) or set().union(*flags.values())
            assert set(re.findall(r"--[a-z][a-z-]*", span)) <= known, span
        for path in re.findall(
            r"(?:^| )((?:graphdsl|tests|tools|benchmarks|specs)/[\w./*]*)", span
        ):
            assert any(ROOT.glob(path)), span


@for_each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], target


def test_the_readme_lists_every_page():
    text = PAGES[0].read_text()
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in text] == []
