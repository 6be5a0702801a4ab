#!/usr/bin/env python3
"""Checks that no Rust crate's modules depend on each other in a circle.

A file depends on another when its code or its private `use` lines name an item that the other defines, whatever
re-exports lie between. `mod` and `pub use` lines are no dependencies, and `#[cfg(test)]` code is left out.

Three things fail the check: a cycle between files; a cycle between sibling modules, each taken together with all
that is below it; and an inherent `impl` outside its type's file, since calls of its methods would hide a dependency.
"""

import argparse
import os
import sys
import tomllib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from modules import Item, MissingModuleError, Module, read_crate, resolve

REPOSITORY = Path(__file__).resolve().parents[2]

# graph[a][b] holds the names that make a depend on b.
Graph = dict[str, dict[str, set[str]]]


@dataclass(frozen=True)
class Dependency:
    """A module's use of an item from another file."""

    user: Module
    item: Item


def crate_roots(folder: Path) -> list[Path]:
    """The root files of the libraries and programs of a package, or of a workspace's members."""
    manifest = tomllib.loads((folder / "Cargo.toml").read_text(encoding="utf-8"))
    roots: list[Path] = []
    if "package" in manifest:
        for pattern in ("src/lib.rs", "src/main.rs", "src/bin/*.rs", "src/bin/*/main.rs"):
            roots += folder.glob(pattern)
        targets = [manifest.get("lib", {}), *manifest.get("bin", [])]
        roots += [folder / target["path"] for target in targets if "path" in target]
    for pattern in manifest.get("workspace", {}).get("members", []):
        if pattern != ".":
            # A member without a wildcard must exist, so it does not go through glob.
            for member in folder.glob(pattern) if "*" in pattern else [folder / pattern]:
                roots += crate_roots(member)
    return sorted(set(roots))


def dependencies(crate: Module) -> Iterator[Dependency]:
    for module in crate.walk():
        for path in module.references:
            for definition in resolve(module, path):
                if isinstance(definition, Item) and definition.module.file != module.file:
                    yield Dependency(module, definition)


def label(module: Module) -> str:
    """The module's file, as seen from the folder of the crate's root."""
    return Path(os.path.relpath(module.file, module.lineage()[0].file.parent)).as_posix()


def empty_graph() -> Graph:
    return defaultdict(lambda: defaultdict(set))


def file_graph(uses: list[Dependency]) -> Graph:
    graph = empty_graph()
    for use in uses:
        graph[label(use.user)][label(use.item.module)].add(use.item.name)
    return graph


def sibling_graphs(uses: list[Dependency]) -> dict[str, Graph]:
    """The graph of each module's children, by the module's path."""
    graphs: dict[str, Graph] = defaultdict(empty_graph)
    for use in uses:
        # The dependency is between the two siblings at which the paths from the root part.
        for user, owner in zip(use.user.lineage(), use.item.module.lineage(), strict=False):
            if user is not owner:
                parent = "::".join(module.name for module in user.lineage()[:-1])
                name = f"{use.item.name} (in {label(use.user)})" if user.is_folder() else use.item.name
                graphs[parent][node_name(user)][node_name(owner)].add(name)
                break
    return graphs


def node_name(module: Module) -> str:
    return f"{module.name}/" if module.is_folder() else module.name


def shortest_paths(graph: Graph, start: str) -> dict[str, list[str]]:
    """A shortest path to each node that can be reached. It has `start` itself only if that is on a cycle."""
    paths: dict[str, list[str]] = {}
    queue = deque([[start]])
    while queue:
        path = queue.popleft()
        for node in sorted(graph.get(path[-1], {})):
            if node not in paths:
                paths[node] = [*path, node]
                queue.append(paths[node])
    return paths


def describe_cycles(graph: Graph, between: str) -> Iterator[str]:
    """A report for each strongly connected group of nodes: its shortest cycle, and then all of its edges."""
    paths = {node: shortest_paths(graph, node) for node in graph}
    groups = {tuple(sorted(other for other in paths[node] if node in paths.get(other, {}))) for node in graph}
    for group in sorted(groups - {()}):
        shortest = min((paths[node][node] for node in group), key=len)
        heading = f"cycle between {between}: {' -> '.join(shortest)}"
        if len(group) >= len(shortest):
            heading += f", the shortest among {len(group)} that all reach each other"
        edges = [
            f"    {user} -> {owner}: {', '.join(sorted(graph[user][owner]))}"
            for user in group
            for owner in group
            if owner in graph[user]
        ]
        yield "\n".join([heading, *edges])


def describe_stray_impls(crate: Module) -> Iterator[str]:
    for module in crate.walk():
        for path in sorted(set(module.inherent_impls)):
            types = [definition for definition in resolve(module, path) if isinstance(definition, Item)]
            if types and all(item.module.file != module.file for item in types):
                yield f"`impl {path[-1]}` is in {label(module)}, but the type is defined in {label(types[0].module)}"


def check(root_file: Path) -> list[str]:
    """A description of each fault in one crate."""
    crate = read_crate(root_file)
    uses = list(dependencies(crate))
    faults = list(describe_cycles(file_graph(uses), "files"))
    for parent, graph in sorted(sibling_graphs(uses).items()):
        faults += describe_cycles(graph, f"the modules of `{parent}`")
    faults += describe_stray_impls(crate)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=REPOSITORY, help="a crate or a workspace (default: this repository)"
    )
    folder = parser.parse_args().folder
    try:
        faults = {root: check(root) for root in crate_roots(folder)}
    except (OSError, MissingModuleError) as error:
        parser.error(str(error))
    if not faults:
        parser.error(f"{folder} has no library or program")

    for root, descriptions in faults.items():
        for description in descriptions:
            print(f"{root.relative_to(folder)}: {description}\n")
    count = sum(map(len, faults.values()))
    print(f"crates checked: {len(faults)}, faults: {count}")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
