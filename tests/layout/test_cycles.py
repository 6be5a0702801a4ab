"""The layout check on tiny crates. Run with `python3 -m unittest discover tests/layout`."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import cycles

A_AND_B = "cycle between files: a.rs -> b.rs -> a.rs"


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def faults(files: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), files)
        return cycles.check(Path(folder, "lib.rs"))


def headings(files: dict[str, str]) -> list[str]:
    return [fault.splitlines()[0] for fault in faults(files)]


def with_b(code: str) -> dict[str, str]:
    """A crate in which a.rs depends on b.rs, so that there is a cycle if `code`, in b.rs, depends on a.rs."""
    return {
        "lib.rs": "mod a; mod b; pub use a::{A, A as Renamed}; pub use std::fmt::Error;",
        "a.rs": "use crate::b::B; pub struct A(B); pub const fn make() {} generate!(Generated);"
        "#[macro_export] macro_rules! shout { () => {} }",
        "b.rs": f"pub struct B; {code}",
    }


class Cycles(unittest.TestCase):
    def test_a_report_has_the_names_behind_each_edge(self) -> None:
        report = faults(with_b("use crate::a::{make, A};"))[0]
        self.assertEqual(report, f"{A_AND_B}\n    a.rs -> b.rs: B\n    b.rs -> a.rs: A, make")

    def test_each_way_to_name_an_item_is_a_dependency(self) -> None:
        for code in [
            "use crate::{a::{A as Other}};",
            "use crate::Renamed;",
            "use crate::a::Generated;",
            "use super::a::{self}; fn f() { a::make() }",
            "use crate::a::*; fn f(_: A) {}",
            "pub use crate::a::A; fn f(_: A) {}",
            "pub struct Wrapper(pub (crate::A, u8));",
            "fn f() { let _ = 0..super::A::LIMIT; }",
            "fn f() { crate::shout!() }",
            "fn f<'a>(_: &'a str) { ('\"', '\\'', crate::a::make(), '\"'); }",
            "mod inner { use super::super::A; }",
            "macro_rules! m { () => { $crate::a::make() } }",
            "#[cfg(test)] mod tests { fn f() {} } use crate::A;",
        ]:
            with self.subTest(code):
                self.assertIn(A_AND_B, headings(with_b(code)))

    def test_these_are_no_dependencies(self) -> None:
        for code in [
            "/// See [`crate::A`].\n/* /* nested */ crate::A */",
            'const S: [&str; 2] = ["\\" crate::A", r#"" crate::A "#];',
            "#[cfg(test)] mod tests { use crate::A; }",
            "#[cfg(test)] mod tests;",
            "pub(crate) use crate::a::A;",
            "pub use crate::a::make; fn f(make: B) { make.make() }",
            "use crate::Error; use other::a::A; use ::a::make;",
            "use crate::a::*; struct A; fn f(_: A) {}",
        ]:
            with self.subTest(code):
                self.assertEqual(faults(with_b(code)), [])

    def test_a_parent_may_declare_and_export_a_child_that_uses_it(self) -> None:
        files = {"lib.rs": "mod a; pub use a::A; struct Root;", "a.rs": "pub struct A(super::Root);"}
        self.assertEqual(faults(files), [])
        files["lib.rs"] += "fn f(_: a::A) {}"
        self.assertEqual(headings(files), ["cycle between files: a.rs -> lib.rs -> a.rs"])

    def test_a_function_may_have_the_name_of_its_module(self) -> None:
        files = with_b("use crate::a;") | {"lib.rs": "mod a; mod b; pub use a::a;"}
        files["a.rs"] += "pub fn a() {}"
        self.assertIn(A_AND_B, headings(files))

    def test_a_folder_is_one_node_among_its_siblings(self) -> None:
        files = {
            "lib.rs": "mod top;",
            "top.rs": "mod folder; mod single;",
            "top/folder/mod.rs": "mod high; mod low; pub use low::Low;",
            "top/folder/high.rs": "use crate::top::single::Single;",
            "top/folder/low.rs": "pub struct Low;",
            "top/single.rs": "pub struct Single(super::folder::Low);",
        }
        report = (
            "cycle between the modules of `crate::top`: folder/ -> single -> folder/\n"
            "    folder/ -> single: Single (in top/folder/high.rs)\n"
            "    single -> folder/: Low"
        )
        self.assertEqual(faults(files), [report])

    def test_an_inherent_impl_belongs_in_the_file_of_its_type(self) -> None:
        files = {"lib.rs": "mod a; mod b;", "a.rs": "pub struct A<T>(T); impl<T> A<T> {}"}
        for code in ["use crate::a::A; impl A<u8> {}", "impl<F: Fn() -> u8> crate::a::A<F> where F: Send {}"]:
            with self.subTest(code):
                self.assertEqual(
                    faults(files | {"b.rs": code}), ["`impl A` is in b.rs, but the type is defined in a.rs"]
                )
        self.assertEqual(faults(files | {"b.rs": "impl<T> From<T> for crate::a::A<T> {}"}), [])

    def test_the_command_checks_a_workspace_or_one_crate(self) -> None:
        files = {
            "Cargo.toml": '[workspace]\nmembers = ["good", "bad"]',
            "good/Cargo.toml": "[package]",
            "good/src/main.rs": "fn main() {}",
            "bad/Cargo.toml": "[package]",
        } | {f"bad/src/{name}": text for name, text in with_b("use crate::A;").items()}
        with tempfile.TemporaryDirectory() as workspace:
            write(Path(workspace), files)
            for folder, status in [(".", 1), ("good", 0), ("bad", 1), ("missing", 2)]:
                with self.subTest(folder):
                    command = [sys.executable, cycles.__file__, folder]
                    result = subprocess.run(command, cwd=workspace, capture_output=True, text=True, check=False)
                    self.assertEqual(result.returncode, status)
                    self.assertEqual(A_AND_B in result.stdout, status == 1)
