//! Sanitizes and timestamps events, and passes them to a sink.
//!
//! Every event goes through an [`Emitter`], so no consumer ever sees a secret or a control character.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use indexmap::IndexSet;

use super::{Event, Redactor, StepId, TimedEvent, to_millis};
use crate::error::{Error, Result};
use crate::host::lock;

/// The maximum line length in characters. A longer line keeps its first `LINE_START` characters and as much of its end
/// as fits.
const MAX_LINE: usize = 1000;
const LINE_START: usize = 400;
const ELLIPSIS: &str = " […] ";

type Sink = dyn Fn(&TimedEvent) + Send + Sync;

#[derive(Clone)]
pub struct Emitter {
    sink: Arc<Sink>,
    began: Instant,
    step: Option<StepId>,
    warnings: Arc<Mutex<IndexSet<String>>>,
    pub redactor: Redactor,
}

impl Emitter {
    pub fn new(redactor: Redactor, sink: impl Fn(&TimedEvent) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), began: Instant::now(), step: None, warnings: Arc::default(), redactor }
    }

    /// Returns an emitter whose events carry this step's ID.
    pub fn for_step(&self, id: &StepId) -> Self {
        Self { step: Some(id.clone()), ..self.clone() }
    }

    pub fn emit(&self, mut event: Event) {
        for text in event.untrusted_strings() {
            *text = self.clean(text);
        }
        // Emit each warning only once. A step in a `repeat` would otherwise warn in every iteration.
        if let Event::Warning { message } = &event
            && !lock(&self.warnings).insert(message.clone())
        {
            return;
        }
        (self.sink)(&TimedEvent { event, step: self.step.clone(), at: to_millis(self.began.elapsed().as_secs_f64()) });
    }

    /// Redacts before shortening, because a secret that is cut in two would no longer be recognized.
    fn clean(&self, text: &str) -> String {
        let lines: Vec<String> =
            self.redactor.text(text).split('\n').map(|line| escape_control_characters(&shorten(line))).collect();
        lines.join("\n")
    }

    pub fn clean_error(&self, error: Error) -> Error {
        error.redacted(|text| self.clean(text))
    }

    pub fn progress(&self, message: String) {
        self.emit(Event::Progress { message });
    }

    pub fn warn(&self, message: String) {
        self.emit(Event::Warning { message });
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).iter().cloned().collect()
    }

    /// With `strict`, fails if there has been a warning.
    pub fn check_warnings(&self, strict: bool) -> Result<()> {
        let warnings = self.warnings();
        if !strict || warnings.is_empty() {
            return Ok(());
        }
        let advice = "--strict makes a warning fail the run; remove its cause, or run without --strict";
        Err(Error::failed(format!("{advice}\n{}", warnings.join("\n"))))
    }
}

/// Escapes the characters that a terminal would interpret or that XML cannot hold.
fn escape_control_characters(line: &str) -> String {
    let mut shown = String::new();
    for character in line.chars() {
        if character.is_control() && character != '\t' || matches!(character, '\u{fffe}' | '\u{ffff}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts out the middle: a server's error quotes the object first, and gives the cause last.
fn shorten(line: &str) -> String {
    let length = line.chars().count();
    if length <= MAX_LINE {
        return line.into();
    }
    let end_length = MAX_LINE - LINE_START - ELLIPSIS.chars().count();
    let start: String = line.chars().take(LINE_START).collect();
    let end: String = line.chars().skip(length - end_length).collect();
    format!("{start}{ELLIPSIS}{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emitter() -> Emitter {
        Emitter::new(Redactor::default(), |_| {})
    }

    #[test]
    fn a_long_line_keeps_its_start_and_its_end() {
        let cleaned = emitter().clean(&format!("cannot apply {}: field is immutable\nnext", "é".repeat(5000)));
        let (first, second) = cleaned.split_once('\n').unwrap();
        assert!(first.starts_with("cannot apply é") && first.ends_with("é: field is immutable"), "{first}");
        assert_eq!((first.chars().count(), first.matches(ELLIPSIS).count(), second), (MAX_LINE, 1, "next"));
        assert_eq!(emitter().clean(&cleaned), cleaned, "what fits is left alone");
    }

    #[test]
    fn a_warning_is_given_once_and_fails_only_a_strict_run() {
        let (sender, given) = std::sync::mpsc::channel();
        let events = Emitter::new(Redactor::default(), move |entry| sender.send(entry.at).unwrap());
        assert_eq!(events.check_warnings(true), Ok(()));
        for message in ["one", "other", "one"] {
            events.clone().warn(message.into());
        }
        assert_eq!(given.try_iter().count(), 2);
        assert_eq!(events.check_warnings(false), Ok(()));
        assert!(matches!(events.check_warnings(true), Err(Error::Failed(text)) if text.ends_with("\none\nother")));
    }

    #[test]
    fn a_cut_leaves_no_part_of_a_secret() {
        let (events, secret) = (emitter(), "ZZ".repeat(20));
        events.redactor.learn(&serde_json::json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"a": secret}}));
        let padding = |length: usize| ".".repeat(length);
        let across_both_cuts =
            [padding(LINE_START - 20), padding(2000), padding(MAX_LINE - LINE_START - 20)].join(&secret);
        let cleaned = events.clean(&across_both_cuts);
        assert!(cleaned.contains(ELLIPSIS) && !cleaned.contains('Z'), "{cleaned}");
    }
}
