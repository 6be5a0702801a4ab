"""Reads a crate's tree of modules, and finds the file that defines what a path names.

This is no compiler. It expands no macros and knows no types, so it does not see a method call as a use of the
method's file. A `use` inside a function counts for the whole module.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tokens import CLOSING, OPENING, Cursor, tokenize

RustPath = tuple[str, ...]

ITEM_KEYWORDS = ("const", "enum", "fn", "static", "struct", "trait", "type", "union")
TEST_ONLY = ["cfg", "(", "test", ")"]


class MissingModuleError(Exception):
    """A `mod` declaration has no file."""


@dataclass(frozen=True)
class Item:
    """A type, function, constant or macro."""

    name: str
    module: Module


@dataclass(eq=False)
class Module:
    """A file, or a `mod name { ... }` block in one."""

    name: str
    file: Path
    parent: Module | None = None
    children: dict[str, Module] = field(default_factory=dict)
    # The names of the items that are defined here.
    items: set[str] = field(default_factory=set)
    # What each `use` binds, public or not. A glob binds the name `*` to the path before it.
    imports: list[tuple[str, RustPath]] = field(default_factory=list)
    # The paths that the code names, and those of the private `use` lines.
    references: set[RustPath] = field(default_factory=set)
    # The types of the `impl` blocks that implement no trait.
    inherent_impls: list[RustPath] = field(default_factory=list)

    def lineage(self) -> list[Module]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def is_folder(self) -> bool:
        return any(module.file != self.file for module in self.walk())

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


Definition = Item | Module
# The look-ups in progress. Globs may import each other, and `use name;` may export a macro under its own name.
Pending = frozenset[tuple[Module, str]]


def resolve(module: Module, path: RustPath, pending: Pending = frozenset()) -> list[Definition]:
    """What `path` means in `module`: nothing if it is in another crate, or both a module and a function of one name."""
    found = look_up(module, path[0], pending)
    for segment in path[1:]:
        modules = [definition for definition in found if isinstance(definition, Module)]
        if not modules:
            # The rest is a variant or an associated item, which belongs to its type.
            break
        found = look_up(modules[0], segment, pending)
        if not found and not any(name in (segment, "*") for name, _ in modules[0].imports):
            # The crate compiles and nothing imports the name, so a macro defines it there.
            found = [Item(segment, modules[0])]
    return found


def look_up(module: Module, name: str, pending: Pending) -> list[Definition]:
    """What one name means in `module`, following imports to their definitions."""
    if name == "crate":
        return [module.lineage()[0]]
    if name == "self":
        return [module]
    if name == "super":
        return [module.parent] if module.parent else []

    found: list[Definition] = []
    if name in module.children:
        found.append(module.children[name])
    if name in module.items:
        found.append(Item(name, module))
    if (module, name) in pending:
        return found
    pending |= {(module, name)}

    named = [path for bound, path in module.imports if bound == name]
    for path in named:
        found += resolve(module, path, pending)
    if found or named:
        return found

    # Only a name that nothing else binds comes from a glob.
    for path in (path for bound, path in module.imports if bound == "*"):
        for source in resolve(module, path, pending):
            if isinstance(source, Module):
                found += look_up(source, name, pending)
    return found


def read_crate(root_file: Path) -> Module:
    root = Module("crate", root_file)
    Reader(root, root_file.parent, tokenize(root_file.read_text(encoding="utf-8"))).read()
    return root


class Reader:
    """Fills in one module from its tokens. `folder` is where the files of its children are."""

    def __init__(self, module: Module, folder: Path, tokens: list[str]) -> None:
        self.module = module
        self.folder = folder
        self.cursor = Cursor(tokens)
        # The number of open brackets. The module's own items are at depth 0.
        self.depth = 0
        # What the attributes and the visibility say about the next item.
        self.path_attribute: str | None = None
        self.exported_macro = False
        self.public = False

    def read(self) -> None:
        cursor = self.cursor
        while token := cursor.peek():
            if token == "#" and cursor.peek(1) in ("[", "!"):
                self.read_attribute()
            elif cursor.accept("pub"):
                self.public = True
                # `pub(crate)` or `pub(in path)`, as opposed to a public field whose type is a tuple.
                if cursor.peek() == "(" and (cursor.peek(1) == "in" or cursor.peek(2) == ")"):
                    cursor.take_group()
            else:
                self.read_code()
                self.path_attribute = None
                self.exported_macro = False
                self.public = False

    def read_attribute(self) -> None:
        cursor = self.cursor
        cursor.take()
        inner = cursor.accept("!")
        attribute = cursor.take_group()
        if attribute == TEST_ONLY and inner:
            cursor.position = len(cursor.tokens)
        elif attribute == TEST_ONLY:
            self.skip_item()
        elif attribute[:2] == ["path", "="]:
            self.path_attribute = attribute[2].strip('"')
        elif attribute == ["macro_export"]:
            self.exported_macro = True

    def skip_item(self) -> None:
        """Moves past the next `;` or block, but not out of the enclosing brackets."""
        cursor = self.cursor
        while (token := cursor.peek()) and token not in CLOSING:
            if token in OPENING:
                cursor.take_group()
            else:
                cursor.take()
            if token in (";", "{"):
                return

    def read_code(self) -> None:
        cursor = self.cursor
        token = cursor.peek()
        following = cursor.peek(1)
        if token == "mod" and following.isidentifier():
            self.read_module()
        elif token == "use" and following != "<":
            cursor.take()
            self.read_use_tree(())
        elif token == "impl" and cursor.peek(-1) in ("", ";", "{", "}", "]"):
            self.read_impl_header()
        elif token == "macro_rules" and following == "!":
            self.define(cursor.peek(2))
            cursor.position += 3
        elif token in ITEM_KEYWORDS and following.isidentifier() and following not in ("fn", "unsafe", "async"):
            cursor.take()
            cursor.accept("mut")
            self.define(cursor.take())
        elif token.isidentifier():
            self.read_reference()
        else:
            self.depth += (token in OPENING) - (token in CLOSING)
            cursor.take()

    def define(self, name: str) -> None:
        if self.depth == 0:
            self.module.items.add(name)
        if self.exported_macro:
            lineage = self.module.lineage()
            lineage[0].imports.append((name, (*(module.name for module in lineage), name)))

    def read_module(self) -> None:
        cursor = self.cursor
        cursor.take()
        name = cursor.take()
        if cursor.peek() == "{":
            file = self.module.file
            folder = self.folder / name
            tokens = cursor.take_group()
        else:
            file = self.module_file(name)
            folder = file.parent if self.path_attribute else self.folder / name
            tokens = tokenize(file.read_text(encoding="utf-8"))
        child = Module(name, file, self.module)
        self.module.children[name] = child
        Reader(child, folder, tokens).read()

    def module_file(self, name: str) -> Path:
        if self.path_attribute:
            candidates = [self.module.file.parent / self.path_attribute]
        else:
            candidates = [self.folder / f"{name}.rs", self.folder / name / "mod.rs"]
        for candidate in candidates:
            if candidate.is_file():
                return candidate
        raise MissingModuleError(f"{self.module.file} declares `mod {name}`, but {candidates[0]} does not exist")

    def read_use_tree(self, prefix: RustPath) -> None:
        cursor = self.cursor
        if cursor.accept("::"):
            # A leading `::` names another crate. No module has the empty name.
            prefix = ("",)
        path = prefix
        if cursor.peek().isidentifier():
            path += cursor.take_path()
            if not cursor.accept("::"):
                self.bind(path[:-1] if path[-1] == "self" and prefix else path)
                return
        if cursor.take() == "*":
            self.module.imports.append(("*", path))
            return
        while cursor.peek() and not cursor.accept("}"):
            self.read_use_tree(path)
            cursor.accept(",")

    def bind(self, path: RustPath) -> None:
        name = self.cursor.take() if self.cursor.accept("as") else path[-1]
        self.module.imports.append((name, path))
        if not self.public:
            self.module.references.add(path)

    def read_impl_header(self) -> None:
        """Looks ahead for the type of an inherent `impl`. The header's names are then read like any others."""
        self.cursor.take()
        header = Cursor(self.cursor.tokens)
        header.position = self.cursor.position
        if header.peek() == "<":
            header.take_group(("<",), (">",))
        header.accept("dyn")
        path = header.take_path()
        if header.peek() == "<":
            header.take_group(("<",), (">",))
        if header.peek() in ("{", "where", "+"):
            self.module.inherent_impls.append(path)

    def read_reference(self) -> None:
        cursor = self.cursor
        before = cursor.peek(-1)
        path = cursor.take_path()
        after = cursor.peek()
        # A field, a method, or the end of `<T as Trait>::name` is not looked up in the module.
        if before in (".", "::"):
            return
        # A lone name in lower case is taken for a variable unless it is called.
        if len(path) > 1 or path[0][0].isupper() or after in ("(", "::", "!"):
            self.module.references.add(path)
