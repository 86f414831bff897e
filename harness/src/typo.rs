//! Decides whether a text is probably a typo of another.
//!
//! A typo fails a run, so these rules are strict. Names that differ on purpose, such as `spoke1` and `spoke2`, `zone-a`
//! and `zone-b`, or `Available` and `Unavailable`, are not typos of each other.

use std::sync::LazyLock;

use regex::Regex;

/// Longer texts are documents, not names.
const MAX_TEXT_LENGTH: usize = 256;
/// One changed letter in a shorter word usually gives another real word.
const SHORTEST_WORD_TO_CORRECT: usize = 5;
/// The timestamp, level and source location that loggers put before a message.
static LOG_PREFIX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*(\S*\d\S*\s+)*(\[?[A-Z]{4,7}\]?:?\s+)?").expect("it is valid"));

/// Whether the two differ only in case, in separators, or by one mistyped letter.
pub fn is_typo(given: &str, actual: &str) -> bool {
    if given == actual || given.len().max(actual.len()) > MAX_TEXT_LENGTH || !given.contains(char::is_alphabetic) {
        return false;
    }
    let (given, actual) = (given.to_lowercase(), actual.to_lowercase());
    if runs_of(&given, char::is_numeric) != runs_of(&actual, char::is_numeric) {
        return false;
    }
    let (given, actual) = (runs_of(&given, char::is_alphanumeric), runs_of(&actual, char::is_alphanumeric));
    if given.concat() == actual.concat() {
        return true;
    }
    let different: Vec<_> = given.iter().zip(&actual).filter(|(one, other)| one != other).collect();
    given.len() == actual.len() && matches!(different[..], [(one, other)] if is_misspelling(one, other))
}

/// The longest substrings whose characters all satisfy `belongs`.
fn runs_of(text: &str, belongs: fn(char) -> bool) -> Vec<&str> {
    text.split(|character| !belongs(character)).filter(|run| !run.is_empty()).collect()
}

fn is_misspelling(one: &str, other: &str) -> bool {
    if strsim::damerau_levenshtein(one, other) != 1 {
        return false;
    }
    let longest = one.len().max(other.len());
    let same_start = one.chars().next() == other.chars().next();
    let same_end = one.chars().last() == other.chars().last();
    if one.len() != other.len() {
        // `sync` and `async` are different words, and so are `http` and `https`.
        return same_start && if same_end { longest > 3 } else { longest > SHORTEST_WORD_TO_CORRECT };
    }
    let is_swap = one.chars().zip(other.chars()).filter(|(one, other)| one != other).count() == 2;
    if is_swap { longest > 2 } else { same_start && same_end && longest >= SHORTEST_WORD_TO_CORRECT }
}

/// Finds the texts that a regex does not match, but that its author probably meant it to match.
#[derive(Debug)]
pub struct NearRegex {
    /// Variations of the regex, each with a description of how it differs.
    spellings: Vec<(Regex, &'static str)>,
    /// The regex itself, if it starts with `^`.
    anchored: Option<Regex>,
}

impl NearRegex {
    pub fn new(regex: &Regex) -> Self {
        let pattern = regex.as_str();
        // Match only a whole word that is not a key, so that `ERROR` is a near match for neither `0 errors` nor
        // `error=nil`.
        let end = if pattern.ends_with(char::is_alphanumeric) { r#"(?:$|[^\w="]|"(?:$|[^:]))"# } else { "" };
        let spellings = [
            (Some(format!(r"\b{{start-half}}(?i:{pattern}){end}")), "if case made no difference"),
            (Some(regex::escape(pattern)), r"as plain text; put `\` before characters such as `(`, `[` and `+`"),
            (with_one_typo(pattern), "but for one letter"),
            (with_any_separators(pattern), "but for the spaces, quotes or punctuation between its words"),
            (pattern.contains(r"\|").then(|| pattern.replace(r"\|", "|")), r"with `|` in place of `\|`"),
            (
                pattern
                    .strip_prefix('/')
                    .and_then(|rest| rest.strip_suffix('/'))
                    .filter(|inner| inner.contains([' ', '|']))
                    .map(Into::into),
                "without the `/` around it",
            ),
            (pattern.strip_suffix('$').map(|start| format!(r"{start}\W+$")), "without its `$`"),
        ];
        let compile = |(pattern, difference): (Option<String>, _)| Some((Regex::new(&pattern?).ok()?, difference));
        Self {
            spellings: spellings.into_iter().filter_map(compile).collect(),
            anchored: pattern.starts_with('^').then(|| regex.clone()),
        }
    }

    /// For a `text` that the regex does not match, describes the change that would make it match.
    pub fn would_match(&self, text: &str) -> Option<&'static str> {
        if let Some((_, difference)) = self.spellings.iter().find(|(spelling, _)| spelling.is_match(text)) {
            return Some(difference);
        }
        let anchored = self.anchored.as_ref()?;
        let prefix = LOG_PREFIX.captures(text)?;
        let mut ends = prefix.iter().flatten().map(|part| part.end());
        ends.any(|end| anchored.is_match(&text[end..])).then_some("without its `^`")
    }
}

/// Whether the pattern has only words, punctuation, `|` and `.*`.
fn is_plain(pattern: &str) -> bool {
    let is_literal = |c: char| c.is_ascii_alphanumeric() || " |:,'\"=/_-".contains(c);
    pattern.len() <= MAX_TEXT_LENGTH / 2 && pattern.replace(".*", "").chars().all(is_literal)
}

/// A regex for the same words, however they are separated: `level=error` in a JSON log, for example.
fn with_any_separators(pattern: &str) -> Option<String> {
    let phrases =
        pattern.split('|').map(|phrase| runs_of(phrase, char::is_alphanumeric)).filter(|words| words.len() > 1);
    let phrases: Vec<String> = phrases.map(|words| words.join(r#"[\s"'=:_-]+"#)).collect();
    (is_plain(pattern) && !phrases.is_empty()).then(|| format!(r"\b(?:{})\b", phrases.join("|")))
}

/// A regex for the same words, with one mistyped letter inside a word.
fn with_one_typo(pattern: &str) -> Option<String> {
    if !is_plain(pattern) {
        return None;
    }
    let mut variants = Vec::new();
    for phrase in pattern.split('|') {
        let mut start = 0;
        for word in phrase.split(|c: char| !c.is_ascii_alphabetic()) {
            let inner_letters = if word.len() > SHORTEST_WORD_TO_CORRECT { 1..word.len() - 1 } else { 0..0 };
            for at in inner_letters.map(|offset| start + offset) {
                let (before, letter, next, after) =
                    (&phrase[..at], &phrase[at..=at], &phrase[at + 1..=at + 1], &phrase[at + 2..]);
                let edits = format!("[a-z]?{next}|[a-z]{letter}{next}|{letter}[a-z]{next}|{next}{letter}");
                variants.push(format!("{before}(?:{edits}){after}"));
            }
            start += word.len() + 1;
        }
    }
    (!variants.is_empty()).then(|| format!(r"\b(?:{})\b", variants.join("|")))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("failed", "Failed", true)]
    #[case("my_app", "my-app", true)]
    #[case("broken", "broken\n", true)]
    #[case("defualt", "default", true)]
    #[case("wbe-1", "web-1", true)]
    #[case("Complete", "Completed", true)]
    #[case("stste", "state", true)]
    #[case("web", "web", false)]
    #[case("spoke1", "spoke2", false)]
    #[case("spoke", "spoke1", false)]
    #[case("zone-a", "zone-b", false)]
    #[case("tenantA", "tenantB", false)]
    #[case("web", "web-a", false)]
    #[case("http", "https", false)]
    #[case("leader", "reader", false)]
    #[case("Available", "Unavailable", false)]
    #[case("v1.10", "v11.0", false)]
    #[case("-1", "1", false)]
    fn only_an_accidental_difference_is_a_typo(#[case] given: &str, #[case] actual: &str, #[case] expected: bool) {
        assert_eq!(is_typo(given, actual), expected);
    }

    #[rstest]
    #[case("connection refused", "Connection Refused", true)]
    #[case("failed (code 7)", "sync failed (code 7)", true)]
    #[case("^FATAL", "2026-01-31T12:00:00Z FATAL no disk", true)]
    #[case("^no disk", "E0131 12:00:00.1 1 main.go:7] no disk", true)]
    #[case("panic|is forbiden", "leases is forbidden", true)]
    #[case("level=error", r#"{"level":"error"}"#, true)]
    #[case("Reconciller error.*refused", "Reconciler error: refused", true)]
    #[case("/Reconciler error/", "Reconciler error", true)]
    #[case(r"panic\|timeout", "timeout", true)]
    #[case("failed$", "failed.", true)]
    #[case("FATAL", "fatal=false", false)]
    #[case("failed$", "failed once, and recovered", false)]
    #[case("^panic:", "recovered from panic: x", false)]
    #[case("ERROR", "0 errors", false)]
    #[case("deleted", "will delete", false)]
    #[case("attempt 1", "attempt 2", false)]
    #[case("", "é", true)]
    fn a_regex_nearly_matches(#[case] pattern: &str, #[case] text: &str, #[case] expected: bool) {
        assert_eq!(NearRegex::new(&Regex::new(pattern).unwrap()).would_match(text).is_some(), expected);
    }
}
