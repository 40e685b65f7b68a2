"""Reads the declarations, layouts and constants of a set of Levin's headers."""

import re
from dataclasses import dataclass

from support.command import SOURCE
from support.installed import CC, call

# What each release offered and stored, oldest first.
RELEASES = {version: SOURCE / "tests" / "compat" / version for version in ("1.0", "1.1")}

# Macros that are not numbers, or not constant from one release to the next.
NOT_CONSTANTS = {"LEVIN_ABI_MINOR"}


@dataclass
class Struct:
    size: int
    fields: list  # Of (name, declaration, offset, size).

    @property
    def grows(self):
        return self.fields[0][0] == "struct_size"


def fields_of(body):
    """Each field's name, with its type and name as declared."""
    for declaration in filter(None, map(str.strip, body.split(";"))):
        if slot := re.search(r"\(\*(\w+)\)\(", declaration):
            yield slot[1], declaration
            continue
        kind, declarators = re.fullmatch(r"((?:const |struct )*\w+) (.*)", declaration).groups()
        for declarator in declarators.split(", "):
            yield re.search(r"(\w+)(\[.*)?$", declarator)[1], f"{kind} {declarator}"


class Abi:
    def __init__(self, include, scratch):
        headers = sorted(include.glob("levin/*.h"))
        text = re.sub(r"/\*.*?\*/", " ", "".join(header.read_text() for header in headers), flags=re.S)
        constants = re.findall(r"^#define (LEVIN_\w+) \d+$", text, re.M)
        text = " ".join(text.split())
        for body in re.findall(r"enum {(.*?)}", text):
            constants += re.findall(r"(?:^|,) (LEVIN_\w+)", body)
        declared = {name: list(fields_of(body)) for name, body in re.findall(r"struct (levin_\w+) {(.*?)}", text)}
        self.functions = dict(re.findall(r"LEVIN_EXPORT (?!__)[^;(]*?(levin_\w+)(\([^;]*\));", text))
        self.prototypes = set(re.findall(r"(?:LEVIN_EXPORT (?!__)|typedef (?!struct))[^;]*;", text))
        self.names = set(re.findall(r"\b(?:levin|LEVIN)_\w+", text))

        wanted = [name for name in constants if name not in NOT_CONSTANTS]
        questions = list(wanted)
        for name, fields in declared.items():
            questions.append(f"sizeof({name})")
            for field, _ in fields:
                questions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
        answers = iter(self.ask(include, headers, questions, scratch))
        self.constants = {name: next(answers) for name in wanted}
        self.structs = {
            name: Struct(next(answers), [(*field, next(answers), next(answers)) for field in fields])
            for name, fields in declared.items()
        }

    @staticmethod
    def ask(include, headers, questions, scratch):
        """What the compiler makes of each expression."""
        lines = [f"#include <levin/{header.name}>" for header in headers]
        lines += ["static const long answers[] = {", *(f"{question}," for question in questions), "};"]
        lines += ['int main(void) { for (size_t i = 0; i < LEVIN_COUNT(answers); i++) printf("%ld ", answers[i]); }']
        (scratch / "ask.c").write_text("\n".join(lines))
        call(*CC, f"-I{include}", scratch / "ask.c", "-o", scratch / "ask")
        return map(int, call(scratch / "ask").split())
