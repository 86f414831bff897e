//! The ways to read one expression. Where a second reading gives another answer, its author may have meant that one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// A field that is not there stops the expression.
    Literal,
    /// It is empty where the schema says so. All that follow are this, with one difference each.
    BySchema,
    /// An element that would stop a loop over a list is passed over.
    SkippingElements,
    /// Texts are equal whatever their case, and so are a text and its base64.
    LooseText,
    /// A key, a boolean or a number that is not set is empty too.
    UnsetAsEmpty,
    /// `all` is false of a list that a status does not have yet.
    NoEmptyAll,
}

/// Each with the condition under which it would be the right one.
pub const SECOND_READINGS: [(Reading, &str); 3] = [
    (Reading::LooseText, "if case or base64 made no difference"),
    (Reading::UnsetAsEmpty, "if what is not set were empty; say what is meant with has() or .?"),
    (Reading::NoEmptyAll, "if `all` needed an element; say what is meant with size() or !exists()"),
];
