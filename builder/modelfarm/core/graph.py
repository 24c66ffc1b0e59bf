"""The graph that planning makes and the driver runs. Nodes are compared by identity: the planner merges equal ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .gpus import GpuNeed


@dataclass(frozen=True, eq=False)
class Toolchain:
    name: str
    backend: str  # its folder in images/
    row: Mapping[str, Any]


@dataclass(frozen=True)
class Task:
    module: str  # under images/
    # Steps that differ only in their parameters may run as one.
    batched: bool = False
    # It never opens a model's own code or pickles, so it may keep a cache between runs and report its own checksums.
    trusted: bool = False


@dataclass(frozen=True)
class Needs:
    """Predictions in bytes. They never enter a key."""

    memory: int = 0
    mapped: int = 0  # further memory that makes it faster, by keeping its files cached
    output: int = 0
    scratch: int = 0
    cpus: int = 1  # the most that it can use


@dataclass(frozen=True, eq=False)
class LocalFiles:
    """Files of the user's or of ours, by the names that a step sees."""

    label: str
    paths: Mapping[str, Path]


@dataclass(frozen=True)
class HubFile:
    size: int
    sha256: str | None  # the Hub has one for large files only
    git_id: str


@dataclass(frozen=True, eq=False)
class HubFiles:
    label: str
    repo: str
    commit: str
    files: Mapping[str, HubFile]

    @property
    def needs(self) -> Needs:
        return Needs(output=sum(file.size for file in self.files.values()), cpus=0)


@dataclass(frozen=True, eq=False)
class Step:
    """A pure function from parameters and named inputs to files."""

    label: str
    task: Task
    toolchain: Toolchain
    params: Mapping[str, Any]
    inputs: Mapping[str, Node]
    needs: Needs
    # Steps that must have succeeded first, though their output is not read.
    after: tuple[Step, ...] = ()
    gpus: GpuNeed | None = None  # where the output depends on the architecture, `params` holds it too
    commands: Sequence[Sequence[str]] = ()  # for `plan`, where they are known ahead; they follow from `params`
    donors_differ_in: str | None = None  # it is handed an earlier result for which only this input was different


@dataclass(frozen=True)
class Layer:
    """Some of a node's files, by glob patterns."""

    node: Node
    only: tuple[str, ...] = ("*",)
    without: tuple[str, ...] = ()

    def shows(self, name: str) -> bool:
        return any(fnmatchcase(name, p) for p in self.only) and not any(fnmatchcase(name, p) for p in self.without)


@dataclass(frozen=True, eq=False)
class View:
    """A folder put together without running or copying anything. Later layers win, and `texts` over all.

    A step that is given only the files that it reads is not run again when the others change.
    """

    layers: tuple[Layer, ...]
    texts: Mapping[str, bytes] = field(default_factory=dict)


Node = LocalFiles | HubFiles | Step | View


@dataclass(frozen=True, eq=False)
class Cell:
    """One model in one format and precision: what a user asks for."""

    id: str
    model: str
    format: str
    precision: str
    toolchain: Toolchain
    origin: Mapping[str, str] = field(default_factory=dict)
    entry: Mapping[str, Any] = field(default_factory=dict)  # what was asked for, in a matrix's words
    cache_per_token: int = 0  # bytes that each token of context takes when it runs
    source: Node | None = None  # the model's files as they are stored
    notes: tuple[str, ...] = ()  # what was mended in them
    artifact: Step | None = None
    folder: View | None = None  # what is exported, if that is more than the artifact's own files
    file_names: Mapping[str, str] = field(default_factory=dict)  # the artifact's files, and their exported names
    checks: tuple[Step, ...] = ()  # the last one's metrics are the cell's
    not_run: str | None = None  # why the checks stop short of running the artifact itself
    limits: Mapping[str, float] = field(default_factory=dict)  # `max_kl`, `min_top1`, `min_cosine`
    has_own_code: bool = False  # its steps are given Python files of the model's
    error: str | None = None  # why it has no steps
    skipped: bool = False  # the error lies in this machine, not in the cell
    # Toolchains that cannot run here, and why. The steps that lead up to theirs still do.
    blocked: Mapping[Toolchain, str] = field(default_factory=dict)

    @property
    def exported(self) -> Node | None:
        return self.folder or self.artifact

    def nodes(self) -> list[Node]:
        return ancestry(*self.checks, self.exported) if self.exported else []


def parents(node: Node) -> list[Node]:
    if isinstance(node, View):
        return [layer.node for layer in node.layers]
    return list(node.inputs.values()) if isinstance(node, Step) else []


def ancestry(*nodes: Node) -> list[Node]:
    """The nodes and all that they are made from, each after its inputs."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for parent in parents(node):
                visit(parent)
            ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)
