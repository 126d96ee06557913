//! What `--arg` and `--span` ask for: expressions such as `request->url:str`, and where to read them.

use super::UserPattern;

const MAX_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expression {
    /// As it was typed. Reports name the value by this.
    pub(crate) text: String,
    pub(crate) root: Root,
    pub(crate) path: Vec<Access>,
    pub(crate) cast: Option<Cast>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Root {
    /// `argN`: an integer register, or an argument of a USDT probe or a system call.
    Numbered(usize),
    Parameter(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    /// `->` and `.` are the same.
    Member(String),
    Index(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cast {
    Text,
    Int,
    Long,
    Unsigned,
    Pointer,
}

/// Takes a name off the start of `rest`.
fn take_name(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let end = text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len());
    *rest = text[end..].trim_start();
    (end > 0).then(|| text[..end].into())
}

impl Cast {
    fn parse(name: &str) -> Result<Self, String> {
        Ok(match name.trim() {
            "str" | "string" => Self::Text,
            "int" => Self::Int,
            "long" => Self::Long,
            "unsigned" => Self::Unsigned,
            "pointer" => Self::Pointer,
            other => {
                return Err(format!(
                    "`{other}` is no type; use str, int, long, unsigned or pointer"
                ));
            }
        })
    }
}

impl Expression {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.chars().count() > MAX_CHARS {
            return Err(format!("an expression may have {MAX_CHARS} characters"));
        }
        let (body, cast) =
            text.split_once(':').map_or((text, None), |(body, cast)| (body, Some(cast)));
        let Some((root, path)) = Self::parse_body(body) else {
            // A shell takes the `>` of an arrow for a redirection.
            let quote = if body.ends_with('-') { ", in quotes" } else { "" };
            return Err(format!(
                "`{text}` is no expression; write one such as arg0, arg1:str or request->url{quote}"
            ));
        };
        Ok(Self { text: text.into(), root, path, cast: cast.map(Cast::parse).transpose()? })
    }

    fn parse_body(mut rest: &str) -> Option<(Root, Vec<Access>)> {
        let (name, mut path) = (take_name(&mut rest)?, Vec::new());
        let number = name.strip_prefix("arg").and_then(|digits| digits.parse::<u8>().ok());
        while !rest.is_empty() {
            path.push(if let Some(after) = rest.strip_prefix('[') {
                let (index, after) = after.split_once(']')?;
                rest = after.trim_start();
                Access::Index(index.trim().parse().ok()?)
            } else {
                rest = rest.strip_prefix("->").or(rest.strip_prefix('.'))?;
                Access::Member(take_name(&mut rest)?)
            });
        }
        Some((number.map_or(Root::Parameter(name), |it| Root::Numbered(it.into())), path))
    }

    /// For a parameter that `--args` takes as it is.
    pub(crate) fn of_parameter(name: &str) -> Self {
        Self { text: name.into(), root: Root::Parameter(name.into()), path: Vec::new(), cast: None }
    }
}

/// One `--arg`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ValueRequest {
    /// As it was typed. It may also name a kernel function, a system call, a USDT probe or a span.
    pub(crate) subject: String,
    pub(crate) function: UserPattern,
    pub(crate) expressions: Vec<Expression>,
}

fn one_function(text: &str) -> Option<UserPattern> {
    let [function] = UserPattern::parse_all(&[text.into()]).try_into().ok()?;
    Some(function).filter(|function| !function.pattern.text().is_empty())
}

impl ValueRequest {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected one FUNCTION=EXPR, such as 'handle=arg0:str'";
        let (subject, expressions) = text.rsplit_once('=').ok_or(FORM)?;
        Ok(Self {
            subject: subject.trim().into(),
            function: one_function(subject).ok_or(FORM)?,
            expressions: expressions.split(',').map(Expression::parse).collect::<Result<_, _>>()?,
        })
    }
}

/// One `--span`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SpanRequest {
    pub(crate) name: String,
    /// Its start, then its end: a function, and the value that is the same at both.
    pub(crate) ends: [(UserPattern, Expression); 2],
}

impl std::fmt::Display for SpanRequest {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [start, end] =
            self.ends.each_ref().map(|(function, key)| format!("{function}({})", key.text));
        write!(out, "{}={start}..{end}", self.name)
    }
}

impl SpanRequest {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str =
            "expected NAME=START(EXPR)..END(EXPR), such as 'request=begin(arg0)..finish(arg0)'";
        let (name, rest) =
            text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or(FORM)?;
        let mut dots = rest.match_indices("..").map(|(at, _)| at);
        let middle = dots.find(|at| rest[..*at].trim_end().ends_with(')')).ok_or(FORM)?;
        let end = |text: &str| {
            let inside = text.trim().strip_suffix(')').and_then(|it| it.rsplit_once('('));
            let (function, key) = inside.ok_or(FORM)?;
            Ok::<_, String>((one_function(function).ok_or(FORM)?, Expression::parse(key)?))
        };
        Ok(Self {
            name: name.trim().into(),
            ends: [end(&rest[..middle])?, end(&rest[middle + 2..])?],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::tests::seeded;

    #[test]
    fn an_expression_may_have_spaces_between_its_parts() {
        let found = Expression::parse(" request -> headers[ 2 ].name : str ").unwrap();
        let member = |name: &str| Access::Member(name.into());
        assert_eq!(found.root, Root::Parameter("request".into()));
        assert_eq!(found.path, [member("headers"), Access::Index(2), member("name")]);
        assert_eq!(found.cast, Some(Cast::Text));
        assert_eq!(Expression::parse("arg12").unwrap().root, Root::Numbered(12));
        assert_eq!(Expression::parse("argv").unwrap().root, Root::Parameter("argv".into()));
    }

    #[test]
    fn names_of_functions_may_hold_the_signs_that_part_a_request() {
        assert_eq!(ValueRequest::parse("A::operator==arg0").unwrap().subject, "A::operator=");
        let span =
            SpanRequest::parse("r=main.(*S[...]).Take(c.id) .. lib:A::f(int)(arg1)").unwrap();
        let ends = span.ends.map(|(function, key)| format!("{function} {}", key.text));
        assert_eq!(ends, ["main.(*S[...]).Take c.id", "lib:A::f(int) arg1"]);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_request_panics(parts in prop::collection::vec(prop::sample::select(
            &["f", "=", "(", ")", "..", ".", "->", "[", "]", "1", ":", "str", "arg", " ", "é", ","][..]), 0..14)) {
            let text = parts.concat();
            drop(SpanRequest::parse(&text));
            for expression in ValueRequest::parse(&text).into_iter().flat_map(|it| it.expressions) {
                prop_assert_eq!(Expression::parse(&expression.text), Ok(expression));
            }
        }
    }
}
