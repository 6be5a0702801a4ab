import { expect, test } from "vitest";
import { offsetOf, statements } from "./script";
import { identifier, number, parseName, qualified, string, written } from "./text";

test("quotes are doubled, and a backslash is left alone", () => {
  expect(identifier('a"b')).toBe('"a""b"');
  expect(string("it's \\")).toBe("'it''s \\'");
});

test("a name survives being written and read", () => {
  for (const name of [
    ["main", "default", "t"],
    ["a.b", "c`d", 'e"f'],
    [" é ", "1", "`"],
  ]) {
    expect(parseName(written(name))).toEqual(name);
    expect(parseName(qualified(name))).toEqual(name);
  }
});

test("a number keeps its digits, and nothing else passes for one", () => {
  expect(["9007199254740993", " +1.5e3 ", "-.5"].map(number)).toEqual(["9007199254740993", "1.5e3", "-.5"]);
  for (const text of ["", "1 OR true", "0x10", "1e999", "--1", "NaN"])
    expect(() => number(text)).toThrow("not a number");
});

test.each([
  ["SELECT 1; SELECT 2", ["SELECT 1", "SELECT 2"]],
  [" ; -- only; a comment\n /* and; /* a nested; */ one; */", []],
  ["SELECT ';', \"a;\", `b;`, 'it''s;'; x", ["SELECT ';', \"a;\", `b;`, 'it''s;'", "x"]],
  ["SELECT '\\'; SELECT E'\\';'; x", ["SELECT '\\'", "SELECT E'\\';'", "x"]],
  ["SELECT DATE'\\'; x", ["SELECT DATE'\\'", "x"]],
  ["AS $$ a; 'b\n$$; AS $q$ $$; $q$; SELECT $1; x", ["AS $$ a; 'b\n$$", "AS $q$ $$; $q$", "SELECT $1", "x"]],
  ["SELECT 1 -- it's\n + 2 -- end\n; SELECT 'open;", ["SELECT 1 -- it's\n + 2", "SELECT 'open;"]],
])("the statements of %j", (script, expected) => {
  const found = statements(script);
  expect(found.map(({ text }) => text)).toEqual(expected);
  for (const { text, from } of found) expect(script.startsWith(text, from)).toBe(true);
});

test("a position counts code points", () => {
  const text = "SELECT\n'😀', x";
  expect(text[offsetOf(text, 2, 6)]).toBe("x");
  expect(offsetOf(text, 9, 9)).toBe(text.length);
});
