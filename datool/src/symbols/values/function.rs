//! Finds an expression's root among a function's parameters, or in its registers.

use super::{
    Failure,
    abi::{self, Convention, Dealer},
    follow::Object,
    place::{At, OPTIMISED_OUT, ValuePlace},
    reads::Source,
    registers::{C_ARGUMENTS, GO_ARGUMENTS},
    types::{Shape, Typed},
};
use crate::{
    phrases::{did_you_mean, some_of},
    session::{Cast, Expression, Root},
};

pub(in crate::symbols) struct Parameter<T> {
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) kind: T,
    pub(in crate::symbols) place: ValuePlace,
}

/// A function as a probe at its entry sees it.
pub(in crate::symbols) struct Function<T> {
    pub(in crate::symbols) convention: Convention,
    /// `None` without debug information.
    pub(in crate::symbols) parameters: Option<Vec<Parameter<T>>>,
    /// The compiler has made a copy of it with other parameters than the source has.
    pub(in crate::symbols) is_rewritten: bool,
}

impl<T: Typed> Function<T> {
    /// For a C function that keeps to the rules.
    pub(in crate::symbols) fn of_prototype(
        parameters: Vec<(String, T)>,
        result: Option<T>,
    ) -> Self {
        let kinds = Vec::from_iter(parameters.iter().map(|(_, kind)| *kind));
        let mut places = abi::places(Convention::C, &kinds, result).into_iter();
        let with_place = |(name, kind)| Parameter {
            name,
            kind,
            place: places.next().unwrap_or(ValuePlace::whole(At::Nowhere(OPTIMISED_OUT))),
        };
        let parameters = Some(parameters.into_iter().map(with_place).collect());
        Self { convention: Convention::C, parameters, is_rewritten: false }
    }

    pub(in crate::symbols) fn without_types(convention: Convention, is_rewritten: bool) -> Self {
        Self { convention, parameters: None, is_rewritten }
    }
}

/// Whatever has a probe at which expressions can be read.
pub(in crate::symbols) trait Subject {
    fn find(&self, expression: &Expression) -> Result<Source, Failure>;

    /// What `--args` takes; `None` if nothing says what there is.
    fn usual(&self) -> Option<Vec<Expression>>;

    /// Why the value may not be the one that was meant.
    fn doubt(&self, _: &Expression) -> Option<String> {
        None
    }
}

impl<T: Typed> Function<T> {
    fn register(&self, number: usize) -> Option<u16> {
        if self.convention == Convention::Go { GO_ARGUMENTS } else { C_ARGUMENTS }
            .get(number)
            .copied()
    }

    /// The parameter that begins in `argN`.
    fn in_register(&self, number: usize) -> Option<&Parameter<T>> {
        let register = self.register(number)?;
        self.parameters
            .iter()
            .flatten()
            .find(|it| it.place.registers().next() == Some((0, register)))
    }

    fn named(&self, name: &str) -> Result<&Parameter<T>, Failure> {
        let parameters = self.parameters.as_ref().ok_or_else(|| {
            Failure::wrong(
                "no debug information names its parameters",
                "install its debug symbols or build it with -g, or take a register, as in arg0 or arg1:str",
            )
        })?;
        let names = || parameters.iter().map(|it| &*it.name).filter(|name| !name.is_empty());
        parameters.iter().find(|it| it.name == name).ok_or_else(|| {
            let all = || format!("its parameters are: {}", some_of(names(), 20));
            Failure::wrong(
                format!("it has no parameter `{name}`"),
                did_you_mean(name, names()).unwrap_or_else(all),
            )
        })
    }

    /// Go's and Rust's strings have their length in the next register.
    fn untyped(&self, number: usize, expression: &Expression) -> Result<Source, Failure> {
        let mut dealer = Dealer::new(self.convention);
        let mut words = std::iter::repeat_with(|| dealer.word()).skip(number);
        let [first, second] = [(); 2].map(|()| words.next().unwrap_or(ValuePlace(Vec::new())));
        if self.convention == Convention::Go && self.register(number).is_none() {
            return Err(Failure::wrong("Go passes no argument there", "name the parameter"));
        }
        if self.convention != Convention::C
            && expression.path.is_empty()
            && expression.cast == Some(Cast::Text)
        {
            let (address, length) = (first.bits(0, 64)?.chain, second.bits(0, 64)?);
            return Ok(Source::Text { address, length, is_counted: true });
        }
        Object::<T>::integer(first, 8, true).follow(expression)
    }
}

impl<T: Typed> Subject for Function<T> {
    fn find(&self, expression: &Expression) -> Result<Source, Failure> {
        let follow = |it: &Parameter<T>| {
            Object::new(it.place.clone(), it.kind.describe()).follow(expression)
        };
        match &expression.root {
            Root::Parameter(name) => follow(self.named(name)?),
            // A register can be read as any type, whatever the parameter in it has.
            Root::Numbered(number) => match self.in_register(*number).map(follow) {
                Some(found) if found.is_ok() || !expression.path.is_empty() => found,
                _ => self.untyped(*number, expression),
            },
        }
    }

    fn usual(&self) -> Option<Vec<Expression>> {
        // Go makes up names with a tilde or a dot.
        let has_name = |it: &&Parameter<T>| {
            it.name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        };
        let usual = |it: &Parameter<T>| {
            let expression = Expression::of_parameter(&it.name);
            match (self.find(&expression), it.kind.describe().shape) {
                (Err(Failure::Wrong { .. }), Shape::Reference(_)) => {
                    Some(Expression { cast: Some(Cast::Pointer), ..expression })
                }
                (Err(Failure::Wrong { .. }), _) => None,
                _ => Some(expression),
            }
        };
        Some(self.parameters.as_ref()?.iter().filter(has_name).filter_map(usual).collect())
    }

    fn doubt(&self, expression: &Expression) -> Option<String> {
        let Root::Numbered(number) = expression.root else { return None };
        let Some(parameters) = &self.parameters else {
            return self
                .is_rewritten
                .then(|| "the compiler has changed this function's parameters".into());
        };
        let counted = parameters.get(number).filter(|_| self.register(number).is_some())?;
        let is_it = self.in_register(number).is_some_and(|found| std::ptr::eq(found, counted));
        (!is_it).then(|| {
            format!("it counts integer registers, and is not the parameter `{}`; name the one that you want", counted.name)
        })
    }
}
