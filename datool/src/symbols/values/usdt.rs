//! The arguments of a USDT probe. Its note has each as a size and an assembler's operand, such as
//! `-4@8(%rbp)`. A minus marks a signed one, and an `f` a floating-point one.

use super::{
    Failure,
    follow::{Object, Untyped},
    function::Subject,
    place::{At, Chain, IN_FLOAT_REGISTER, ValuePlace},
    reads::Source,
    registers::{self, IS_X86, PROGRAM_COUNTER},
    types::{Shape, Type},
};
use crate::session::{Expression, Root};

pub(in crate::symbols) struct Arguments<'a> {
    operands: Vec<&'a str>,
    /// How far a variable of this name is from the probe.
    distance_to: &'a dyn Fn(&str) -> Option<i64>,
}

impl<'a> Arguments<'a> {
    pub(in crate::symbols) fn new(
        text: &'a str,
        distance_to: &'a dyn Fn(&str) -> Option<i64>,
    ) -> Self {
        // arm64's operands have a space after each comma.
        let gaps =
            text.match_indices(' ').map(|(at, _)| at).filter(|at| !text[..*at].ends_with(','));
        let mut start = 0;
        let operands =
            gaps.chain([text.len()]).map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
        Self { operands: operands.filter(|it| !it.is_empty()).collect(), distance_to }
    }

    pub(in crate::symbols) fn count(&self) -> usize {
        self.operands.len()
    }

    fn object(&self, text: &str) -> Option<Object<Untyped>> {
        let (size, operand) = text.split_once('@').unwrap_or(("8", text));
        let bytes: i8 = size.trim_end_matches('f').parse().ok()?;
        let (at, first_bit) = if IS_X86 { self.x86(operand) } else { arm64(operand) }?;
        let shape = if size.ends_with('f') {
            Shape::Float
        } else {
            Shape::Integer { is_signed: bytes < 0 }
        };
        Some(
            Object::new(ValuePlace::whole(at), Type::nameless(bytes.unsigned_abs().into(), shape))
                .starting_at_bit(first_bit),
        )
    }

    fn x86(&self, operand: &str) -> Option<(At, u64)> {
        if let Some(constant) = operand.strip_prefix('$') {
            return Some((At::Number(Chain::constant(number(constant)?)), 0));
        }
        if let Some(name) = operand.strip_prefix('%') {
            return in_register(name);
        }
        // Such as `8+Stats(%rip)` or `16(%rdi,%rsi,4)`. Each part may be left out.
        let (terms, inside) = match operand.strip_suffix(')') {
            Some(open) => open.rsplit_once('(')?,
            None => (operand, ""),
        };
        let mut parts = inside.split(',').map(|part| part.trim().trim_start_matches('%'));
        let (base, index, scale) = (parts.next()?, parts.next(), parts.next());
        let terms = terms.split('+').filter(|term| !term.is_empty());
        let (constants, variables): (Vec<_>, Vec<_>) =
            terms.partition(|term| number(term).is_some());
        let start = match (base, &variables[..]) {
            ("rip" | "", [variable]) => {
                Chain::of(PROGRAM_COUNTER).plus((self.distance_to)(variable)?)
            }
            ("", []) if index.is_some() => Chain::constant(0),
            (_, []) => Chain::of(registers::of_name(base)?.0),
            // Code at a fixed address indexes an array of bytes like this.
            (_, [variable]) if index.is_none() => Chain {
                index: Some((registers::of_name(base)?.0, 1)),
                ..Chain::of(PROGRAM_COUNTER).plus((self.distance_to)(variable)?)
            },
            _ => return None,
        };
        let start = match index {
            Some(index) => {
                let scale = scale.map_or(Some(1), |scale| scale.parse().ok())?;
                Chain { index: Some((registers::of_name(index)?.0, scale)), ..start }
            }
            None => start,
        };
        Some((At::Memory(constants.into_iter().filter_map(number).fold(start, Chain::plus)), 0))
    }
}

fn number(text: &str) -> Option<i64> {
    let text = text.trim().trim_start_matches('#');
    text.parse()
        .ok()
        .or_else(|| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(u64::cast_signed))
}

fn in_register(name: &str) -> Option<(At, u64)> {
    if name.starts_with(if IS_X86 { "xmm" } else { "v" }) {
        return Some((At::Nowhere(IN_FLOAT_REGISTER), 0));
    }
    registers::of_name(name)
        .map(|(register, first_bit)| (At::Number(Chain::of(register)), first_bit))
}

fn arm64(operand: &str) -> Option<(At, u64)> {
    let Some(address) = operand.strip_prefix('[') else {
        let constant = number(operand).or(matches!(operand, "xzr" | "wzr").then_some(0));
        return constant
            .map(|it| (At::Number(Chain::constant(it)), 0))
            .or_else(|| in_register(operand));
    };
    let address = address.strip_suffix(']')?;
    // Such as `[x0, 8]` or `[x0, x1, lsl 2]`.
    let mut parts = address.split(',').map(str::trim);
    let base = Chain::of(registers::of_name(parts.next()?)?.0);
    let second = parts.next().unwrap_or("0");
    if let Some(offset) = number(second) {
        return Some((At::Memory(base.plus(offset)), 0));
    }
    // The upper half of a 32-bit index may hold anything.
    let (index, _) = registers::of_name(second).filter(|_| second.starts_with('x'))?;
    let shift = parts.next().map_or(Some(0), |shift| number(shift.strip_prefix("lsl")?))?;
    let scale = 1_u64.checked_shl(shift.try_into().ok()?)?;
    Some((At::Memory(Chain { index: Some((index, scale)), ..base }), 0))
}

impl Subject for Arguments<'_> {
    fn find(&self, expression: &Expression) -> Result<Source, Failure> {
        let operand = match expression.root {
            Root::Numbered(number) => self.operands.get(number),
            Root::Parameter(_) => None,
        };
        let remedy = match self.count() {
            0 => "it has none at all".into(),
            count => format!("take one from arg0 to arg{}, and add :str for a string", count - 1),
        };
        let operand =
            operand.ok_or_else(|| Failure::wrong("the probe has no such argument", remedy))?;
        let object = self.object(operand);
        object
            .ok_or(Failure::Unavailable(
                "its place has a 32-bit index, or a symbol that the file lacks",
            ))?
            .follow(expression)
    }

    fn usual(&self) -> Option<Vec<Expression>> {
        (0..self.count()).map(|number| Expression::parse(&format!("arg{number}")).ok()).collect()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use proptest::prelude::*;

    use super::{
        super::{place::Bits, reads::NumberKind},
        *,
    };
    use crate::analysis::tests::seeded;

    fn sources(text: &str) -> Vec<Option<Source>> {
        let distance_to = |name: &str| (name == "Stats").then_some(1000);
        let arguments = Arguments::new(text, &distance_to);
        arguments.usual().iter().flatten().map(|it| arguments.find(it).ok()).collect()
    }

    #[test]
    fn registers_memory_constants_and_variables_are_found() {
        let number = |chain, first, count, kind| {
            Some(Source::Number { bits: Bits { chain, first, count }, kind })
        };
        let expected = [
            number(Chain::of(1), 0, 32, NumberKind::Signed),
            number(Chain::of(10), 8, 8, NumberKind::Unsigned),
            number(Chain::of(4).plus(-24).load(8), 0, 64, NumberKind::Unsigned),
            number(Chain::constant(-5), 0, 32, NumberKind::Signed),
            number(Chain::of(PROGRAM_COUNTER).plus(1040).load(4), 0, 32, NumberKind::Signed),
            number(
                Chain { index: Some((12, 8)), ..Chain::of(10) }.load(8),
                0,
                64,
                NumberKind::Unsigned,
            ),
            None,
        ];
        assert_eq!(
            sources("-4@%r14d 1@%ah 8@-24(%rbp) -4@$-5 -4@40+Stats(%rip) 8@(%rax,%rdx,8) 8f@%xmm0"),
            expected
        );
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_note_panics(parts in prop::collection::vec(prop::sample::select(
            &["-", "8", "128", "0", "f", "@", "%", "rip", "r9", "ah", "(", ")", "$", "+", "Stats", " ", ",", "é"][..]), 0..12)) {
            sources(&parts.concat());
        }
    }
}
