"""A program of several files that takes random edits, and prints all that a link decides."""

import random
from dataclasses import dataclass, field

PRELUDE = r"""
#include "shared.h"
extern "C" {
int printf(const char *, ...), atoi(const char *), toupper(int), getpagesize(), ffs(int);
unsigned long strlen(const char *), crc32(unsigned long, const void *, unsigned);
long labs(long), strtol(const char *, char **, int);
double cbrt(double);
void *dlsym(void *, const char *);
extern int opterr;
extern const char *const main_literal;
}
template <int N> __attribute__((noinline)) int counted() { static int calls; return N + ++calls; }
template <int N> struct Shape { virtual int sides() { return N; } };
template <int N> int sides() { Shape<N> shape, *volatile any = &shape; return any->sides(); }
struct Loud { int number; ~Loud() { printf("unwound %d\n", number); } };
"""
LIBRARY_CALLS = [
    'atoi("17")',
    "toupper(97)",
    "getpagesize()",
    "ffs(depth + 8)",
    'strtol("ff", 0, 16)',
    "(int)cbrt(depth + 27)",
    "opterr",
    "((long)&labs != 0)",
]
ZLIB_CALL = '(crc32(0, "a", 1) & 255)'
LINKAGES = ["", "", "static", '__attribute__((visibility("hidden")))', "__attribute__((weak))"]
STORAGES = ["", "", "const", "__thread", "zero"]


@dataclass
class Function:
    linkage: str
    value: int
    length: int = 1
    throws: bool = False
    terms: list = field(default_factory=list)  # expressions, and names of functions and variables


@dataclass
class Variable:
    storage: str
    value: int
    size: int = 1


@dataclass
class Unit:
    kind: str  # "object", "member" or "source"
    functions: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    pointers: list = field(default_factory=list)
    constructors: list = field(default_factory=list)
    is_reported: bool = True  # else only a use of its names pulls a member


class EditedProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        kinds = ["object"] * 3 + ["source"] * 2 + ["member"] * 3
        self.units = {f"u{number}": Unit(kind) for number, kind in enumerate(kinds)}
        self.names = []
        self.header_value = 1
        self.has_zlib = False
        for unit in self.units.values():
            for edit in (self.add_function, self.add_function, self.add_variable, self.add_term):
                edit(unit)

    # Edits. Each does nothing where it does not apply.

    def edit(self):
        """Makes one edit, or sometimes several at once, and returns their names."""
        edits = [self.change_value, self.resize_function, self.add_term, self.remove_term] * 3
        edits += [self.add_function, self.add_variable, self.change_variable] * 2
        edits += [self.remove_name, self.move_function, self.change_linkage, self.toggle_pointer]
        edits += [self.toggle_throw, self.change_constructors, self.toggle_report]
        edits += [self.change_header, self.toggle_library, self.copy_weak_function]
        chosen = self.random.choices(edits, k=self.random.choice([1, 1, 1, 2, 3]))
        for edit in chosen:
            edit(self.pick(self.units.values()))
        return [edit.__name__ for edit in chosen]

    def pick(self, items):
        return self.random.choice(list(items)) if items else None

    def new_name(self, prefix):
        self.names.append(f"{prefix}{len(self.names)}")
        return self.names[-1]

    def number(self):
        return self.random.randrange(1, 1000)

    def usable(self, unit, table):
        return [
            name
            for other in self.units.values()
            for name, entry in getattr(other, table).items()
            if other is unit or getattr(entry, "linkage", "") != "static"
        ]

    def add_function(self, unit):
        name = self.new_name("f")
        unit.functions[name] = Function(self.pick(LINKAGES), self.number())
        user = self.pick(self.units.values())
        if user.functions and name in self.usable(user, "functions") and self.number() < 500:
            self.pick(user.functions.values()).terms.append(name)

    def add_variable(self, unit):
        unit.variables[self.new_name("v")] = Variable(self.pick(STORAGES), self.number())

    def change_value(self, unit):
        if entry := self.pick([*unit.functions.values(), *unit.variables.values()]):
            entry.value = self.number()

    def change_variable(self, unit):
        if variable := self.pick(unit.variables.values()):
            variable.value = self.number()
            variable.size = self.pick([variable.size, variable.size, 1, 7, 300])

    def resize_function(self, unit):
        if function := self.pick(unit.functions.values()):
            function.length = self.pick([1, 2, 5, 20, 120])

    def toggle_throw(self, unit):
        if function := self.pick(unit.functions.values()):
            function.throws = not function.throws

    def add_term(self, unit):
        kinds = [
            self.usable(unit, "functions"),
            self.usable(unit, "variables"),
            LIBRARY_CALLS + [ZLIB_CALL] * 4 * self.has_zlib,
            [f"{name}<{number}>()" for name in ("counted", "sides") for number in range(4)],
            [f'printf("text {self.number()}\\n")'],
        ]
        if (function := self.pick(unit.functions.values())) and (
            term := self.pick(self.pick(kinds))
        ):
            function.terms.append(term)

    def remove_term(self, unit):
        if (function := self.pick(unit.functions.values())) and function.terms:
            function.terms.remove(self.pick(function.terms))

    def toggle_pointer(self, unit):
        if name := self.pick(self.usable(unit, "functions")):
            unit.pointers = [*unit.pointers, name][-self.pick([1, 2, 9]) :]

    def forget(self, name, spared=None):
        for unit in self.units.values():
            if unit is not spared:
                unit.pointers = [other for other in unit.pointers if other != name]
                for function in unit.functions.values():
                    function.terms = [term for term in function.terms if term != name]

    def definers(self, name):
        return [unit for unit in self.units.values() if name in unit.functions | unit.variables]

    def remove_name(self, unit):
        if name := self.pick(unit.functions | unit.variables):
            (unit.functions if name in unit.functions else unit.variables).pop(name)
            if not self.definers(name):
                self.forget(name)

    def move_function(self, unit):
        name, target = self.pick(unit.functions), self.pick(self.units.values())
        if name and len(self.definers(name)) == 1 and unit.functions[name].linkage != "static":
            target.functions[name] = unit.functions.pop(name)
            target.functions[name].terms = []

    def change_linkage(self, unit):
        if (name := self.pick(unit.functions)) and len(self.definers(name)) == 1:
            unit.functions[name].linkage = self.pick(LINKAGES)
            if unit.functions[name].linkage == "static":
                self.forget(name, spared=unit)

    def copy_weak_function(self, unit):
        weak = [name for name, function in unit.functions.items() if "weak" in function.linkage]
        if name := self.pick(weak):
            copy = Function(unit.functions[name].linkage, self.number())
            self.pick(self.units.values()).functions.setdefault(name, copy)

    def change_constructors(self, unit):
        unit.constructors = [self.number() for _ in range(self.pick([0, 1, 1, 2]))]

    def toggle_report(self, unit):
        unit.is_reported = not unit.is_reported

    def change_header(self, _unit):
        self.header_value = self.number()

    def toggle_library(self, _unit):
        self.has_zlib = not self.has_zlib
        self.forget(ZLIB_CALL)

    # Text

    def header(self):
        return f"enum {{ header_value = {self.header_value} }};\n"

    def declaration(self, name, unit):
        if name in unit.functions:
            return f"{unit.functions[name].linkage} int {name}(int);"
        if name.startswith("f"):
            return f"int {name}(int);"
        storage = self.definers(name)[0].variables[name].storage.replace("zero", "")
        return f"extern {storage} int {name}[];"

    def body(self, function, unit):
        lines = [f"volatile unsigned sum = {function.value};"]
        if unit.kind == "source":
            lines.append("sum += header_value;")
        lines += [f"sum = sum * {step + 3} + depth;" for step in range(function.length)]
        for term in function.terms:
            if term not in self.names:
                lines.append(f"sum += {term};")
            elif term.startswith("f"):
                lines.append(f"if (depth > 0) sum += {term}(depth - 1);")
            else:
                lines.append(f"sum += {term}[0];")
        if function.throws:
            lines.append(f"Loud loud{{{function.value}}}; if (depth == 1) throw (int)sum;")
        return " ".join([*lines, "return sum;"])

    def text(self, unit_name):
        unit = self.units[unit_name]
        terms = [term for function in unit.functions.values() for term in function.terms]
        used = [*unit.functions, *unit.variables, *unit.pointers, *terms]
        lines = [self.declaration(name, unit) for name in dict.fromkeys(used) if name in self.names]
        for name, variable in unit.variables.items():
            value = "" if variable.storage == "zero" else f" = {{{variable.value}}}"
            lines.append(
                f"{variable.storage.replace('zero', '')} int {name}[{variable.size}]{value};"
            )
        for name, function in unit.functions.items():
            lines.append(f"__attribute__((noipa)) int {name}(int depth) {{")
            lines.append(f"  {self.body(function, unit)} }}")
        for at, number in enumerate(unit.constructors):
            lines.append(
                f'__attribute__((constructor)) static void start{at}() {{ printf("start {number}\\n"); }}'
            )
        called = [name for name, f in unit.functions.items() if "hidden" not in f.linkage]
        lines.append(
            f"int (*{unit_name}_table[])(int) = {{{', '.join([*called, *unit.pointers, '0'])}}};"
        )
        values = "".join(f'printf("%d ", {name}[0]);' for name in unit.variables)
        lines.append(f"""void {unit_name}_report() {{ {values}
          const char *volatile literal = "the same literal";
          printf("{unit_name} %d\\n", literal == main_literal);
          for (auto *entry = {unit_name}_table; *entry; ++entry)
            try {{ printf("%d\\n", (*entry)(2)); }} catch (int thrown) {{ printf("threw %d\\n", thrown); }}
        }}""")
        return PRELUDE + 'extern "C" {\n' + "\n".join(lines) + "\n}\n"

    def main_text(self):
        reported = [name for name, unit in self.units.items() if unit.is_reported]
        return f"""{PRELUDE}
        extern "C" void {", ".join(f"{name}_report()" for name in self.units)};
        const char *const main_literal = "the same literal";
        int main(int count, char **names) {{
          {" ".join(f"{name}_report();" for name in reported)}
          for (int at = 1; at < count; ++at) {{
            void *found = dlsym(0, names[at]);
            if (found) printf("%s %d\\n", names[at], *names[at] == 'f' ? ((int (*)(int))found)(0) : *(int *)found);
          }}
        }}
        """
