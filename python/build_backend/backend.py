"""maturin's build backend, with the `redlatch` command added to the wheel.

maturin builds either an extension module or a program. So this builds the program first, and
leaves it in the directory whose files maturin adds to the wheel.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin

Settings = Mapping[str, Any] | None
DATA = Path("wheel-data")

get_requires_for_build_wheel = maturin.get_requires_for_build_wheel
get_requires_for_build_editable = maturin.get_requires_for_build_editable
get_requires_for_build_sdist = maturin.get_requires_for_build_sdist


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with data_directory(build_command(config_settings)):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with data_directory(build_command(config_settings)):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    with data_directory():
        return str(maturin.build_sdist(sdist_directory, config_settings))


def build_command(settings: Settings) -> str:
    """Builds the program with maturin's profile and target, and returns its path."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    options, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    command = ["cargo", "build", "--package=redlatch", "--bin=redlatch"]
    command += ["--package=redlatch-python", "--features=redlatch-python/command"]
    # In a source archive, maturin has moved pyproject.toml and noted where the manifest is.
    manifest = maturin.get_config().get("manifest-path", "Cargo.toml")
    command += [f"--manifest-path={manifest}", "--message-format=json-render-diagnostics"]
    command += [f"--{name}={value}" for name, value in vars(options).items() if value]
    if shutil.which("cargo") is None:
        raise SystemExit("Building redlatch from source needs Rust: see https://rustup.rs")
    messages = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    programs: list[str] = [json.loads(message).get("executable") for message in messages]
    return next(program for program in programs if program)


@contextmanager
def data_directory(*programs: str) -> Iterator[None]:
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        for program in programs:
            shutil.copy(program, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)
