//! Function patterns: a name or a glob, perhaps behind a module.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    text: String,
    glob: Option<glob::Pattern>,
}

impl Pattern {
    /// Text that is no valid glob, such as `operator[]`, is a plain name.
    pub(crate) fn new(text: &str) -> Self {
        let mut single_stars: Vec<char> = text.chars().collect();
        single_stars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let glob = glob::Pattern::new(&String::from_iter(single_stars)).ok();
        Self { text: text.into(), glob: glob.filter(|_| text.contains(['*', '?', '['])) }
    }

    /// Each argument may hold several patterns.
    pub(crate) fn parse_all(arguments: &[String]) -> Vec<Self> {
        arguments.iter().flat_map(|argument| split_list(argument)).map(Self::new).collect()
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.text == "*"
            || name == self.text
            || self.glob.as_ref().is_some_and(|glob| glob.matches(name))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserPattern {
    /// A path or a library's name.
    pub(crate) module: Option<String>,
    pub(crate) pattern: Pattern,
    /// Which `u` line of a da-tool config it comes from, counted from 0.
    pub(crate) legacy_line: Option<usize>,
}

impl UserPattern {
    /// A module holds for the rest of its argument, so `libc:malloc,free` names two of libc's.
    pub(crate) fn parse_all(arguments: &[String]) -> Vec<Self> {
        let mut patterns = Vec::new();
        for argument in arguments {
            let mut module = None;
            for mut text in split_list(argument) {
                if let Some(colon) = module_colon(text) {
                    module = Some(text[..colon].to_owned()).filter(|module| !module.is_empty());
                    text = &text[colon + 1..];
                }
                let pattern = Pattern::new(text);
                patterns.push(Self { module: module.clone(), pattern, legacy_line: None });
            }
        }
        patterns
    }
}

impl fmt::Display for UserPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.module {
            Some(module) => write!(out, "{module}:{}", self.pattern.text),
            None => out.write_str(&self.pattern.text),
        }
    }
}

/// `[MODULE:]PROVIDER:NAME`, in which bpftrace's `usdt:` may come first and a path may stand for the provider.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UsdtPattern {
    pub(crate) module: Option<String>,
    pub(crate) provider: Pattern,
    pub(crate) name: Pattern,
}

impl UsdtPattern {
    pub(super) const PREFIX: &str = "usdt:";

    /// A provider holds for the rest of its argument, as a module does.
    pub(crate) fn parse_all(arguments: &[String]) -> Vec<Self> {
        let mut patterns = Vec::new();
        for argument in arguments {
            let (mut module, mut provider) = ("", "*");
            for text in split_list(argument) {
                let mut parts = text.trim_start_matches(Self::PREFIX).rsplitn(3, ':');
                let name = Pattern::new(parts.next().unwrap_or_default());
                (module, provider) = match (parts.next(), parts.next()) {
                    (None, _) => (module, provider),
                    (Some(path), None) if path.contains('/') => (path, "*"),
                    (Some(provider), module) => (module.unwrap_or_default(), provider),
                };
                patterns.push(Self {
                    module: (!matches!(module, "" | "*")).then(|| module.into()),
                    provider: Pattern::new(if provider.is_empty() { "*" } else { provider }),
                    name,
                });
            }
        }
        patterns
    }

    /// DTrace writes a dash where the file has two underscores.
    pub(crate) fn matches(&self, provider: &str, name: &str) -> bool {
        self.provider.matches(provider)
            && (self.name.matches(name) || self.name.matches(&name.replace("__", "-")))
    }
}

impl fmt::Display for UsdtPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.provider.text, self.name.text)
    }
}

/// The characters outside any brackets, with their offsets.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_usize;
    text.char_indices().filter(move |&(at, character)| {
        let is_operator =
            || text[..at].trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        match character {
            '<' | '>' if is_operator() => {}
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
}

fn split_list(text: &str) -> Vec<&str> {
    let commas = outside_brackets(text).filter(|(_, character)| *character == ',');
    let mut start = 0;
    let ends = commas.map(|(at, _)| at).chain([text.len()]);
    ends.map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim())
        .filter(|part| !part.is_empty())
        .collect()
}

/// The first colon that is not half of a `::`.
fn module_colon(text: &str) -> Option<usize> {
    outside_brackets(text).map(|(at, _)| at).find(|&at| {
        text[at..].starts_with(':') && !text[at..].starts_with("::") && !text[..at].ends_with(':')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(argument: &str) -> Vec<String> {
        UserPattern::parse_all(&[argument.into()]).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn commas_and_colons_inside_names_do_not_split_them() {
        assert_eq!(parsed("a::b<int, c::d>,e(int, int)"), ["a::b<int, c::d>", "e(int, int)"]);
        assert_eq!(parsed("A::operator<,A::operator->,b"), ["A::operator<", "A::operator->", "b"]);
        assert_eq!(parsed("f[abi:cxx11],g"), ["f[abi:cxx11]", "g"]);
    }

    #[test]
    fn a_module_holds_for_the_rest_of_its_argument() {
        assert_eq!(
            parsed("main,libc:malloc, free,./a b:x::y,:z"),
            ["main", "libc:malloc", "libc:free", "./a b:x::y", "z"]
        );
    }

    #[test]
    fn usdt_probes_can_be_named_as_in_bpftrace() {
        let parsed = |text: &str| {
            let patterns = UsdtPattern::parse_all(&[text.into()]).into_iter();
            Vec::from_iter(
                patterns.map(|it| format!("{} {it}", it.module.as_deref().unwrap_or("-"))),
            )
        };
        assert_eq!(parsed("postgresql:query,sort"), ["- postgresql:query", "- postgresql:sort"]);
        assert_eq!(
            parsed("usdt:/bin/app:a:b,usdt:./app:c,usdt::d:e,usdt:*:f"),
            ["/bin/app a:b", "./app *:c", "- d:e", "- *:f"]
        );
    }

    #[test]
    fn names_with_glob_characters_match_themselves() {
        for name in ["V::operator[]", "main.(*T).Run", "main.F[...]"] {
            assert!(Pattern::new(name).matches(name), "{name}");
        }
        assert!(Pattern::new("net/**.Serve").matches("net/http.(*Server).Serve"));
        assert!(!Pattern::new("udp_*").matches("tcp_sendmsg"));
    }
}
