"""Finding the earlier version of a model: in a file, or in Git."""

import subprocess
from pathlib import Path

from tflkit.errors import SourceError, UsageError
from tflkit.files import user_path
from tflkit.flatbuffer.parser import parse, parse_file
from tflkit.flatbuffer.records import ModelRecord


def read_baseline(baseline: str, model: Path) -> ModelRecord | None:
    """From a file, `REVISION:PATH`, or the model's own path in `REVISION`. None if the model is newer than that."""
    if is_file(baseline):
        return parse_file(user_path(baseline))
    model = model.parent.resolve() / model.name
    if model.is_symlink():  # Git holds the link's text, not the model
        model = model.resolve()
    revision, _, path = baseline.partition(":")
    folder = Path() if path else model.parent
    commit = _git(folder, baseline, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if not commit:
        raise UsageError(
            f"The baseline {baseline!r} is neither a file nor a revision in the Git repository of {model.name!r}. "
            "A CI job's clone may be shallow: fetch the revision first."
        )
    blob = f"{commit.decode().strip()}:{path or './' + model.name}"
    if not _git(folder, baseline, "rev-parse", "--verify", "--quiet", blob):
        if path:
            raise UsageError(
                f"The revision {revision!r} has no file {path!r}. Give its path from the repository's top."
            )
        if _git(folder, baseline, "check-ignore", "--", f"./{model.name}"):
            raise UsageError(
                f"Git ignores {model.name!r}, so no revision will ever have it. Give a file as the baseline."
            )
        return None
    content = _git(folder, baseline, "cat-file", "--filters", blob)  # the filters turn an LFS pointer into its file
    name = baseline if path else f"{revision}:{model.name}"
    if content is None:
        raise SourceError(f"Git cannot read {name!r}. If Git LFS keeps it, run `git lfs fetch origin {revision}`.")
    return parse(content, name)


def is_file(path: str | Path) -> bool:
    try:
        return user_path(path).is_file()
    except OSError, RuntimeError:  # a revision need not be a possible path
        return False


def _git(folder: Path, baseline: str, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError, ValueError:
        raise UsageError(f"The baseline {baseline!r} is no file, and Git cannot be run to look for it.") from None
    if b"dubious ownership" in done.stderr:
        raise UsageError(f"Git will not look for the baseline {baseline!r}: {done.stderr.decode(errors='replace')}")
    return None if done.returncode else done.stdout
