"""Splits Rust source into the tokens that the layout check needs."""

import re

TOKEN = re.compile(
    r"""
      (?P<line_comment> //[^\n]* )
    | (?P<block_comment> /\* )
    | (?P<string> [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" )
    | b?'(?:\\.[^']*|[^'\\])'   # a character
    | '\w+                      # a lifetime or a label
    | \$crate\b | \$?(?:r\#)?\w+
    | :: | -> | \.\. | \S
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_DELIMITER = re.compile(r"/\*|\*/")
OPENING = ("(", "[", "{")
CLOSING = (")", "]", "}")


def tokenize(source: str) -> list[str]:
    """The source without its comments. A literal is one token, so that nothing inside it reads as a name."""
    tokens = []
    position = 0
    while match := TOKEN.search(source, position):
        position = match.end()
        if match["block_comment"]:
            position = end_of_comment(source, position)
        elif match["string"]:
            tokens.append(match["string"])
        elif not match["line_comment"]:
            tokens.append("crate" if match[0] == "$crate" else match[0].removeprefix("r#"))
    return tokens


def end_of_comment(source: str, start: int) -> int:
    """The position after the block comment whose text begins at `start`. Rust's block comments nest."""
    depth = 1
    for delimiter in COMMENT_DELIMITER.finditer(source, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return len(source)


class Cursor:
    """A position in a list of tokens. Past either end, every token is the empty string."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.position = 0

    def peek(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def accept(self, token: str) -> bool:
        """Takes the next token if it is this one."""
        if self.peek() != token:
            return False
        self.position += 1
        return True

    def take_group(self, opening: tuple[str, ...] = OPENING, closing: tuple[str, ...] = CLOSING) -> list[str]:
        """Takes an opening bracket and all up to its partner, and returns what lies between the two."""
        start = self.position
        depth = 0
        while token := self.take():
            depth += (token in opening) - (token in closing)
            if depth == 0:
                break
        return self.tokens[start + 1 : self.position - 1]

    def take_path(self) -> tuple[str, ...]:
        """Takes a path such as `a::b::C`, and stops before a `::` that no name follows."""
        segments = [self.take()]
        while self.peek() == "::" and self.peek(1).isidentifier():
            self.take()
            segments.append(self.take())
        return tuple(segments)
