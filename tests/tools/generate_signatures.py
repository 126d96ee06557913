"""Makes programs whose functions have random signatures, and says what each call passes.

The signatures have all that could mislead a reader of arguments: structs, empty, nameless and unused
parameters, wide integers, generics and methods. `check_values.py` uses this.
"""

import random
from dataclasses import dataclass, field

Value = int | float | bool | str

# A probe reads 20 numbers, of which a string or a wide integer takes two.
MOST_NUMBERS = 20
MOST_TEXTS = 4

# Each scalar's name in C and C++, in Rust and in Go. Go has no wide integers.
SCALARS: dict[str, tuple[str, str, str]] = {
    "i8": ("signed char", "i8", "int8"),
    "u8": ("unsigned char", "u8", "uint8"),
    "i16": ("short", "i16", "int16"),
    "i32": ("int", "i32", "int32"),
    "u32": ("unsigned", "u32", "uint32"),
    "i64": ("long", "i64", "int64"),
    "u64": ("unsigned long", "u64", "uint64"),
    "i128": ("__int128", "i128", ""),
    "u128": ("unsigned __int128", "u128", ""),
    "bool": ("bool", "bool", "bool"),
    "f32": ("float", "f32", "float32"),
    "f64": ("double", "f64", "float64"),
    "text": ("const char *", "&'static str", "string"),
}
COLUMNS = {"c": 0, "c++": 0, "rust": 1, "go": 2}


@dataclass
class Leaf:
    """A scalar inside an argument."""

    path: str
    kind: str
    value: Value


@dataclass
class Argument:
    type_name: str
    literal: str
    leaves: list[Leaf] = field(default_factory=list)


@dataclass
class Function:
    """`pattern` names it for datool, and `line` for gdb."""

    number: int
    pattern: str
    line: int
    leaves: list[Leaf]


class Generator:
    def __init__(self, language: str, seed: int) -> None:
        self.language = language
        self.random = random.Random(f"{language} {seed}")
        self.types: list[str] = []
        self.is_c = language in ("c", "c++")

    def scalar(self) -> Argument:
        column = COLUMNS[self.language]
        kinds = [kind for kind, names in SCALARS.items() if names[column]] + ["i32", "i64"] * 2
        kind = self.random.choice(kinds)
        name = SCALARS[kind][column]
        value: Value
        if kind == "text":
            value = f"word{self.random.randrange(10**6)}"
            if self.language == "c++" and self.random.random() < 0.5:
                name, kind = "std::string_view", "view"
            literal = f'"{value}"'
        elif kind == "bool":
            value = self.random.random() < 0.5
            literal = str(value).lower()
        elif kind.startswith("f"):
            value = self.random.randrange(1, 4000) + 0.5
            literal = str(value)
        else:
            bits = int(kind[1:])
            value = self.random.getrandbits(self.random.choice([bits - 1, min(bits - 1, 40)]))
            value = -value if kind.startswith("i") and self.random.random() < 0.5 else value
            literal = self.integer(value, name, bits)
        return Argument(name, literal, [Leaf("", kind, value)])

    def integer(self, value: int, name: str, bits: int) -> str:
        if not self.is_c:
            return str(value)
        if bits < 128:
            return f"({name}){value}L"
        high, low = divmod(value % 2**128, 2**64)
        return f"({name})((unsigned __int128){high}UL << 64 | {low}UL)"

    def array(self) -> Argument:
        kind = self.random.choice(["i16", "i32", "i64"])
        name = SCALARS[kind][COLUMNS[self.language]]
        values = [self.random.randrange(30000) for _ in range(self.random.randint(1, 3))]
        leaves = [Leaf(f"[{index}]", kind, value) for index, value in enumerate(values)]
        listed = ", ".join(map(str, values))
        if self.language == "rust":
            return Argument(f"[{name}; {len(values)}]", f"[{listed}]", leaves)
        if self.language == "go":
            name = f"[{len(values)}]{name}"
            return Argument(name, f"{name}{{{listed}}}", leaves)
        return Argument(f"__typeof__({name}[{len(values)}])", f"{{{listed}}}", leaves)

    def struct(self, count: int, may_nest: bool = True) -> Argument:
        members = []
        for _ in range(count):
            choice = self.random.random()
            if choice < 0.1 and may_nest:
                members.append(self.struct(self.random.randint(1, 2), may_nest=False))
            else:
                members.append(self.array() if choice > 0.9 else self.scalar())
        name = f"S{len(self.types)}"
        numbered = list(enumerate(members))
        leaves = [
            Leaf(f".m{index}{leaf.path}", leaf.kind, leaf.value)
            for index, member in numbered
            for leaf in member.leaves
        ]
        values = ", ".join(member.literal for member in members)
        if self.language == "rust":
            fields = ", ".join(f"m{index}: {member.type_name}" for index, member in numbered)
            layout = self.random.choice(["", "", "#[repr(C)] "])
            self.types.append(f"{layout}struct {name} {{ {fields} }}")
            values = ", ".join(f"m{index}: {member.literal}" for index, member in numbered)
            return Argument(name, f"{name} {{ {values} }}", leaves)
        if self.language == "go":
            fields = "; ".join(f"m{index} {member.type_name}" for index, member in numbered)
            self.types.append(f"type {name} struct {{ {fields} }}")
            return Argument(name, f"{name}{{{values}}}", leaves)
        fields = " ".join(f"{member.type_name} m{index};" for index, member in numbered)
        if self.language == "c++" and may_nest and self.random.random() < 0.15:
            fields += f" ~{name}() {{ sink = 0; }}"
        self.types.append(f"typedef struct {name} {{ {fields} }} {name};")
        literal = f"{name}{{{values}}}" if self.language == "c++" else f"({name}){{{values}}}"
        return Argument(name, literal, leaves)

    def pointer(self) -> Argument:
        target = self.struct(self.random.randint(1, 3))
        name = f"const {target.type_name} " + ("&" if self.language == "c++" else "*")
        name = {"rust": f"&{target.type_name}", "go": f"*{target.type_name}"}.get(self.language, name)
        literal = target.literal if self.language == "c++" else f"&{target.literal}"
        if self.is_c:
            # Or gcc would not even store the members that the function leaves unread.
            literal = f"stored({literal})"
        return Argument(name, literal, target.leaves)

    def spacer(self) -> Argument:
        """One that is not read, and takes room in its own way."""
        choices = {
            "c": [("long double", "1.5L"), ("_Complex double", "2.5")],
            "c++": [("std::optional<int>", "5"), ("std::string", '"own"'), ("long double", "1.5L")],
            "rust": [
                ("Option<u32>", "Some(5)"),
                ("Option<&u8>", "None"),
                ("Option<u64>", "Some(6)"),
                ("Result<u16, u64>", "Ok(7)"),
                ("(u8, u32, u16)", "(1, 2, 3)"),
                ("&[u8]", "&[1, 2]"),
                ("Option<String>", "None"),
            ],
            "go": [("error", "nil"), ("[]byte", "nil"), ("any", "5"), ("map[int]int", "nil")],
        }
        return Argument(*self.random.choice(choices[self.language]))

    def argument(self) -> Argument:
        choice = self.random.random()
        if choice < 0.55:
            return self.scalar()
        if choice < 0.77:
            return self.struct(self.random.randint(1, 4))
        if choice < 0.84:
            return self.struct(0)
        return self.pointer() if choice < 0.92 else self.spacer()

    def use(self, expression: str, leaf: Leaf) -> str:
        """A statement that needs the value."""
        if self.language == "rust":
            return f"black_box({expression});"
        if self.language == "go":
            number = {"text": f"len({expression})", "bool": f"count({expression})"}
            return f"sink += int64({number.get(leaf.kind, expression)});"
        if leaf.kind == "view":
            return f"sink = {expression}.size()" + self.random.choice([";", f" + {expression}[0];"])
        if leaf.kind.endswith("128"):
            return f"sink = (long){expression};" + self.random.choice(["", f" sink = (long)({expression} >> 64);"])
        return f"sink = (long){expression};"

    def function(self, number: int) -> tuple[str, str, Function]:
        """Its first line, its call, and what that passes."""
        arguments = [self.argument() for _ in range(self.random.randint(1, 8))]
        is_generic = self.language != "c" and self.random.random() < 0.25
        names, uses, leaves = [], [], []
        for index, argument in enumerate(arguments):
            is_nameless = self.language != "c" and self.random.random() < 0.1
            names.append("" if is_nameless else f"p{index}")
            share_used = self.random.choice([1, 1, 1, 1, 0.5, 0])
            for leaf in [] if is_nameless else argument.leaves:
                is_c_pointer = self.language == "c" and argument.literal.startswith("stored")
                path = f"p{index}" + (leaf.path.replace(".", "->", 1) if is_c_pointer else leaf.path)
                leaves.append(Leaf(path, leaf.kind, leaf.value))
                if self.random.random() < share_used:
                    uses.append(self.use(path, leaf))
        write = {"rust": self.in_rust, "go": self.in_go}.get(self.language, self.in_c)
        text, call, pattern = write(number, list(zip(names, arguments)), " ".join(uses), is_generic)
        return text, call, Function(number, pattern, 0, readable(leaves))

    def in_c(
        self, number: int, parameters: list[tuple[str, Argument]], body: str, is_generic: bool
    ) -> tuple[str, str, str]:
        listed = [f"{argument.type_name} {name}" for name, argument in parameters]
        values = [argument.literal for _, argument in parameters]
        start = self.random.choice(["", "", "static "]) + "__attribute__((noinline))"
        if is_generic:
            start, listed, values = f"template <class T> {start}", ["T first", *listed], ["7", *values]
        result, value = self.random.choice([("void", ""), ("long", "sink"), ("Large", "large")])
        text = f"{start} {result} f{number}({', '.join(listed)}) {{\n{body} sink = {number}; return {value}; }}"
        # Through a pointer, the compiler can neither see the values nor change the convention.
        if not is_generic and self.random.random() < 0.5:
            call = f"{{ __typeof__(&f{number}) volatile f = f{number}; f({', '.join(values)}); }}"
            return text, call, f"f{number}"
        return text, f"f{number}({', '.join(values)});", f"f{number}"

    def in_rust(
        self, number: int, parameters: list[tuple[str, Argument]], body: str, is_generic: bool
    ) -> tuple[str, str, str]:
        listed = [f"{name or '_'}: {argument.type_name}" for name, argument in parameters]
        is_hidden = self.random.random() < 0.8
        values = [f"black_box({it.literal})" if is_hidden else it.literal for _, it in parameters]
        if is_generic:
            listed, values = ["first: T", *listed], ["black_box(7_u16)", *values]
        result, value = self.random.choice([("()", "()"), ("u64", "5"), ("[u64; 5]", "[1; 5]")])
        head = f"#[inline(never)] fn f{number}{'<T>' if is_generic else ''}({', '.join(listed)}) -> {result}"
        text = f"{head} {{\n{body} black_box({number}); black_box({value}) }}"
        return text, f"black_box(f{number}({', '.join(values)}));", f"program::f{number}"

    def in_go(
        self, number: int, parameters: list[tuple[str, Argument]], body: str, is_generic: bool
    ) -> tuple[str, str, str]:
        listed = [f"{name or '_'} {argument.type_name}" for name, argument in parameters]
        values = [argument.literal for _, argument in parameters]
        name, receiver, pattern = f"f{number}", "", f"main.f{number}"
        callee = name
        if self.random.random() < 0.3:
            kind, value = ("Box[T]", "Box[int]") if is_generic else ("Plain", "Plain")
            receiver = f"({self.random.choice(['', '_ ', 'self '])}*{kind}) "
            callee, pattern = f"(&{value}{{}}).{name}", f"main.(*{kind.removesuffix('[T]')}).{name}"
        elif is_generic:
            name, listed, values = f"{name}[T any]", ["first T", *listed], ["int16(7)", *values]
        text = f"//go:noinline\nfunc {receiver}{name}({', '.join(listed)}) {{\n{body} sink += {number} }}"
        return text, f"{callee}({', '.join(values)})", pattern


def readable(leaves: list[Leaf]) -> list[Leaf]:
    """As many as one probe can read."""
    kept, numbers, texts = [], 0, 0
    for leaf in leaves:
        is_text = leaf.kind in ("text", "view")
        numbers += 2 if is_text or leaf.kind.endswith("128") else 1
        texts += is_text
        if numbers > MOST_NUMBERS or texts > MOST_TEXTS:
            break
        kept.append(leaf)
    return kept


C_HEAD = "volatile long sink; typedef struct { long words[5]; } Large; Large large;"
HEADS = {
    "c": f"#include <stdbool.h>\n{C_HEAD}\n"
    'static void *stored(void *it) { __asm__ volatile("" : "+r"(it) : : "memory"); return it; }',
    "c++": f"#include <optional>\n#include <string>\n{C_HEAD}\n"
    'template <class T> const T &stored(const T &it) { __asm__ volatile("" : : "r"(&it) : "memory"); return it; }',
    "rust": "#![allow(warnings)]\nuse std::hint::black_box;",
    "go": "package main\nvar sink int64\ntype Plain struct{ n int }\ntype Box[T any] struct{ item T }\n"
    "func count(flag bool) int { if flag { return 1 }; return 0 }",
}
MAINS = {"c": "int main(void)", "c++": "int main()", "rust": "fn main()", "go": "func main()"}


def program(language: str, seed: int, count: int) -> tuple[str, list[Function]]:
    """Its source, and its functions, each of which it calls once."""
    generator = Generator(language, seed)
    made = [generator.function(number) for number in range(count)]
    source = "\n".join([HEADS[language], *generator.types, ""])
    for text, _, function in made:
        source += text + "\n"
        # The line before its body's.
        function.line = source.count("\n") - 1
    calls = "\n".join(call for _, call, _ in made)
    return f"{source}{MAINS[language]} {{\n{calls}\n}}\n", [function for _, _, function in made]
